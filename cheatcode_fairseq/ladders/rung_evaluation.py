"""Evaluates a rung on the test set: its translation, the reference's scores and its controls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import batched, chain
from pathlib import Path
from typing import NamedTuple
from uuid import UUID, uuid4

from cheatcode_fairseq.codes.code_set import Codes
from cheatcode_fairseq.core.files import hash_json, write_lines
from cheatcode_fairseq.core.parallel import map_parallel
from cheatcode_fairseq.core.sidecar import Control, ControlSample, ForcedLine, Sidecar
from cheatcode_fairseq.corpus.parallel_text import Pair
from cheatcode_fairseq.hardware.precision import get_device_type
from cheatcode_fairseq.ladders.config import DecodingConfig
from cheatcode_fairseq.ladders.protocols import HostModel, ModelLoader, Tokenizer
from cheatcode_fairseq.ladders.translator import SearchResult, Translator

MIN_PARALLEL_CHARACTERS = 200_000  # of source text, summed over the rungs
TRUNCATED_DIRECTORY = "truncated"
InputIndices = tuple[int, int]  # of the lines that give a search its source and its code


class Rung(NamedTuple):
    checkpoint: Path
    code_name: str | None = None


class RungOutput(NamedTuple):
    translation: list[str]
    truncated_indices: list[int]
    sidecar: Sidecar | None

    def write_files(self, translation_path: Path) -> None:
        """Write the translation last, so that it exists only if its other files do."""
        if self.sidecar:
            self.sidecar.write_beside(translation_path)
        if self.truncated_indices:
            line_numbers = (str(index + 1) for index in self.truncated_indices)
            write_lines(get_truncation_path(translation_path), line_numbers)
        write_lines(translation_path, self.translation)


def get_truncation_path(translation_path: Path) -> Path:
    """Return the file that lists the lines of a translation that reached the length limit."""
    return translation_path.parent / TRUNCATED_DIRECTORY / translation_path.name


class RungEvaluator:
    """Evaluates successive rungs, and reuses the segmentation of the test set."""

    def __init__(
        self, host: HostModel, tokenizer: Tokenizer, test: Sequence[Pair], settings: DecodingConfig
    ) -> None:
        self.test, self.settings = test, settings
        self.translator = Translator(host, tokenizer, settings)
        self.sources, self.references = ([pair[side] for pair in test] for side in (0, 1))
        self._length_only_translation: list[str] | None = None

    def switch_host(self, host: HostModel) -> None:
        if host is not self.translator.host:
            self.translator.host, self._length_only_translation = host, None

    def score_references(self, codes: Codes | None = None) -> list[ForcedLine]:
        return self.translator.force(self.sources, self.references, codes)

    def evaluate_rung(
        self, code_name: str | None = None, forced_lines: list[ForcedLine] | None = None
    ) -> RungOutput:
        """Evaluate the current host. `forced_lines` saves a call of `score_references`.

        The rung and its controls share the batches of one search.
        """
        codes = self.translator.encode(self.references, code_name) if code_name else None
        # Without sidecars, the scores still spare the search the lines that they prove.
        forced_lines = forced_lines or self.score_references(codes)
        line_count = len(self.test)
        controls = self._list_control_inputs(codes)
        inputs = [*zip(range(line_count), range(line_count), strict=True)]
        inputs += chain.from_iterable(controls.values())
        lines, truncated_indices = self._search_inputs(inputs, codes, forced_lines)
        translation, sidecar = lines[:line_count], None
        if self.settings.sidecars:
            sidecar = Sidecar(
                reference=hash_json(self.references),
                translation=hash_json(translation),
                lines=forced_lines,
            )
            if codes and controls:
                chunks = map(list, batched(lines[line_count:], len(self._control_partners)))
                searched = dict(zip(controls, chunks, strict=True))
                sidecar.set_control_sample(self._build_controls(searched, translation, codes))
        return RungOutput(translation, [i for i in truncated_indices if i < line_count], sidecar)

    @cached_property
    def _control_partners(self) -> dict[int, int]:
        """The index of each line in the controls' sample, and of the line that it swaps with."""
        partners = None
        if self.settings.sidecars and self.settings.controls:
            partners = select_control_indices(self.test)
        sample = sample_line_indices(self.test, self.settings.control_lines)
        return {index: partners[index] for index in sample} if partners else {}

    def _list_control_inputs(self, codes: Codes | None) -> dict[Control, list[InputIndices]]:
        """Return the controls that need a search with the rung's own kind of code."""
        if not codes or not (pairs := list(self._control_partners.items())):
            return {}
        controls: dict[Control, list[InputIndices]] = {"other_code": pairs}
        if not codes.rung.size and not codes.rung.per_token:  # all empty codes are equal
            controls = {}
        return controls | {"other_source": [(partner, index) for index, partner in pairs]}

    def _search_inputs(
        self,
        inputs: Sequence[InputIndices],
        codes: Codes | None,
        forced_lines: Sequence[ForcedLine] | None = None,
    ) -> SearchResult:
        return self.translator.search_translations(
            [self.sources[source_index] for source_index, _ in inputs],
            codes and codes.select(code_index for _, code_index in inputs),
            [self.references[code_index] for _, code_index in inputs],
            forced_lines,
        )

    def _build_controls(
        self, searched: dict[Control, list[str]], translation: Sequence[str], codes: Codes
    ) -> ControlSample:
        indices = list(self._control_partners)
        controls: dict[Control, list[str]] = {"other_code": [translation[i] for i in indices]}
        controls |= searched
        if codes.rung.per_token:
            if self._length_only_translation is None:
                inputs = [(index, index) for index in indices]
                self._length_only_translation, _ = self._search_inputs(inputs, codes.length_only())
            controls["length_only"] = self._length_only_translation
        return ControlSample(indices=indices, controls=controls)


@dataclass(frozen=True)
class EvaluationJob:
    """Everything that a worker process needs in order to evaluate any stored rung."""

    loader: ModelLoader
    test: tuple[Pair, ...]
    settings: DecodingConfig
    # A worker may outlive the files that it loaded, so each job has its own cache key.
    job_id: UUID = field(default_factory=uuid4)

    def evaluate_rungs(self, rungs: Sequence[Rung], total_rung_count: int) -> Iterator[RungOutput]:
        """Yield the output of each of `rungs`, which are a subset of a study's rungs.

        A small model's search steps do not scale over cores, so each core takes whole rungs.
        """
        character_count = total_rung_count * sum(len(source) for source, _ in self.test)
        use_workers = (
            self.loader.decodes_in_workers
            and get_device_type() == "cpu"
            and character_count > MIN_PARALLEL_CHARACTERS
        )
        try:
            yield from map_parallel(_evaluate_stored_rung, rungs, self, use_workers=use_workers)
        finally:
            _get_worker_state.cache_clear()


class _WorkerState:
    """Keeps the tokenizer and the last checkpoint loaded from one rung to the next."""

    def __init__(self, job: EvaluationJob) -> None:
        self.job = job
        self.checkpoint: Path | None = None
        self.evaluator: RungEvaluator | None = None

    def load_evaluator(self, checkpoint: Path) -> RungEvaluator:
        job = self.job
        if self.evaluator is None:
            tokenizer = job.loader.load_tokenizer()
            host = job.loader.load_host(checkpoint, tokenizer, None)
            self.evaluator = RungEvaluator(host, tokenizer, job.test, job.settings)
        elif checkpoint != self.checkpoint:
            translator = self.evaluator.translator
            host = job.loader.load_host(checkpoint, translator.tokenizer, translator.host)
            self.evaluator.switch_host(host)
        self.checkpoint = checkpoint
        return self.evaluator


_get_worker_state = lru_cache(1)(_WorkerState)


def _evaluate_stored_rung(rung: Rung, job: EvaluationJob) -> RungOutput:
    return _get_worker_state(job).load_evaluator(rung.checkpoint).evaluate_rung(rung.code_name)


def sample_line_indices(test: Sequence[Pair], max_count: int) -> list[int]:
    """Return the rising indices of a pseudo-random sample, which depends only on the text."""
    return sorted(sorted(range(len(test)), key=lambda i: hash_json([test[i], i]))[:max_count])


def select_control_indices(test: Sequence[Pair]) -> list[int] | None:
    """Pair each line with another of similar length that shares neither side with it.

    Swapping with that line removes a line's content and preserves its length. Returns None if
    some line has no such partner.
    """
    # Lines of equal length are ordered by digest, since neighbours in a document share words.
    order = sorted(range(len(test)), key=lambda i: (len(test[i][0]), hash_json(test[i])))
    partners = {}
    for rank, index in enumerate(order):
        ranks = chain(range(rank + 1, len(order)), range(rank - 1, -1, -1))
        candidates = (order[r] for r in ranks if set(test[order[r]]).isdisjoint(test[index]))
        if (partner := next(candidates, None)) is None:
            return None
        partners[index] = partner
    return [partners[index] for index in range(len(test))]
