"""A trained model on plain text: it translates, encodes cheat codes and scores translations."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from cheatcode_fairseq.codes.code_encoder import CheatCode, CodeEncoder, build_length_mask
from cheatcode_fairseq.codes.code_set import Codes
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.rungs import select_rung
from cheatcode_fairseq.core.sidecar import ForcedLine
from cheatcode_fairseq.core.text import normalise_line
from cheatcode_fairseq.hardware.cross_entropy import split_row_blocks
from cheatcode_fairseq.ladders.batch_sizing import BatchSizer, LineSize
from cheatcode_fairseq.ladders.config import DecodingConfig
from cheatcode_fairseq.ladders.protocols import Batch, HostModel, Tokenizer

LENGTH_MARGIN = 20  # tokens allowed beyond `max_length_ratio` times the source, or the reference
CACHED_LINE_COUNT = 1 << 16  # segmentations that are reused from one rung to the next


class SearchResult(NamedTuple):
    lines: list[str]
    truncated_indices: list[int]  # of the lines that reached the length limit


class Translator:
    """Runs a model of any backend on plain text. Results are in the order of the input."""

    def __init__(self, host: HostModel, tokenizer: Tokenizer, settings: DecodingConfig) -> None:
        self.host, self.tokenizer, self.settings = host, tokenizer, settings
        self._batch_sizer = BatchSizer(settings.max_tokens, tokenizer.vocabulary_size)
        cached = lru_cache(CACHED_LINE_COUNT)
        self._encode_source = cached(lambda line: tokenizer.encode_sources([line])[0])
        self._encode_target = cached(lambda line: tokenizer.encode_targets([line])[0])
        self._split_target = cached(tokenizer.split_target)
        self._get_token_spans = cached(tokenizer.get_token_spans)

    @property
    def rungs(self) -> list[str]:
        """The names of the codes that the model reads. A plain model has none."""
        return [str(rung) for rung in self.host.adapter.encoder.rungs] if self.host.adapter else []

    def encode(self, sentences: Sequence[str], rung: str | None = None) -> Codes:
        """Return the cheat codes of target-language `sentences`.

        Args:
            sentences: Plain text.
            rung: A name from `rungs`. The default is the top rung.
        """
        encoder = self._get_code_encoder()
        targets = list(map(self._encode_target, _normalise_lines(sentences)))
        self._check_lengths([[]] * len(targets), targets)
        tokens = list(map(torch.tensor, targets))
        return Codes.encode_tokens(encoder, tokens, select_rung(rung, encoder.rungs))

    def translate(self, sources: Sequence[str], codes: Codes | None = None) -> list[str]:
        """Return the translation of each source as plain text.

        Args:
            sources: Plain text.
            codes: One code for each source, if the model reads codes.
        """
        return self.search_translations(sources, codes).lines

    def search_translations(
        self,
        sources: Sequence[str],
        codes: Codes | None = None,
        references: Sequence[str] | None = None,
        forced_lines: Sequence[ForcedLine] | None = None,
    ) -> SearchResult:
        """Translate with a length limit that leaves room for `references`.

        `forced_lines` are the scores of the first references. A line whose scores prove that the
        search would return its reference is not searched.
        """
        source_ids, reference_ids = self._encode_pairs(sources, references, codes)
        lengths, target_lengths = (list(map(len, ids)) for ids in (source_ids, reference_ids))
        if codes is not None and codes.rung.per_token:
            target_lengths = list(map(max, target_lengths, map(len, codes.values)))
        limits = list(map(self._compute_length_limit, lengths, target_lengths))
        beam_size = self.settings.beam

        def search_batch(indices: list[int]) -> list[tuple[list[int], bool]]:
            batch, code = self._build_inputs(indices, source_ids, [[]] * len(sources), codes)
            batch_limits = [limits[i] for i in indices]
            mask = build_length_mask(batch.source_ids.new_tensor(batch_limits), max(batch_limits))
            return self.host.generate_tokens(
                batch._replace(target_mask=mask), code, beam_size, max(batch_limits)
            )

        hypotheses = {
            i: (reference_ids[i], False)
            for i, line in enumerate(forced_lines or ())
            if self.host.is_search_result(line.bits, beam_size, limits[i])
        }
        order = sorted(range(len(sources)), key=lengths.__getitem__)
        order = [i for i in order if i not in hypotheses]
        sizes = [
            LineSize(length, beam_size, beam_size * (length + limit))
            for length, limit in zip(lengths, limits, strict=True)
        ]
        hypotheses |= self._batch_sizer.map_batches(search_batch, order, sizes, self.host)
        lines, truncated_indices = [], []
        for i, limit in enumerate(limits):
            ids, is_truncated = hypotheses[i]
            lines.append(self.tokenizer.decode_tokens(ids[:limit]))
            truncated_indices += [i] * (is_truncated or len(ids) > limit)
        return SearchResult(lines, truncated_indices)

    @torch.no_grad()
    def force(
        self, sources: Sequence[str], targets: Sequence[str], codes: Codes | None = None
    ) -> list[ForcedLine]:
        """Score each subword of `targets`, given the source and the preceding subwords.

        Args:
            sources: Plain text.
            targets: One translation for each source.
            codes: One code for each source, if the model reads codes.

        Returns:
            For each line, its `subwords` with their `spans`, `bits`, `ranks` and `preferred`.
        """
        source_ids, target_ids = self._encode_pairs(sources, targets, codes)
        pairs = [(len(s), len(t)) for s, t in zip(source_ids, target_ids, strict=True)]
        order = sorted(range(len(sources)), key=pairs.__getitem__)
        sizes = [LineSize(max(pair), pair[1], sum(pair)) for pair in pairs]

        def score_batch(indices: list[int]) -> list[tuple[list, ...]]:
            batch, code = self._build_inputs(indices, source_ids, target_ids, codes)
            scores = _score_tokens(self.host.compute_logits(batch, code), batch.target_ids)
            return list(zip(*scores, strict=True))

        forced_lines = {}
        for i, scores in self._batch_sizer.map_batches(score_batch, order, sizes, self.host):
            text = normalise_line(targets[i])
            bits, ranks, best_ids = (values[: len(target_ids[i])] for values in scores)
            forced_lines[i] = ForcedLine(
                subwords=self._split_target(text),
                spans=self._get_token_spans(text),
                bits=bits,
                ranks=ranks,
                preferred=list(map(self.tokenizer.get_token_label, best_ids)),
            )
        return [forced_lines[i] for i in range(len(sources))]

    def _compute_length_limit(self, source_length: int, target_length: int) -> int:
        limit = int(self.settings.max_length_ratio * source_length) + LENGTH_MARGIN
        limit = max(limit, self.settings.min_length_limit)
        return limit if target_length <= limit else target_length + LENGTH_MARGIN

    def _encode_pairs(
        self, sources: Sequence[str], targets: Sequence[str] | None, codes: Codes | None
    ) -> tuple[list[list[int]], list[list[int]]]:
        """Validate the arguments, and return the token ids. Missing targets are empty."""
        source_ids = list(map(self._encode_source, _normalise_lines(sources)))
        for name, provided in (("targets", targets), ("codes", codes)):
            if provided is not None and len(provided) != len(sources):
                raise CheatcodeError(f"{len(sources):,} sources, but {len(provided):,} {name}.")
        if codes is None and self.rungs:
            raise CheatcodeError("This model needs codes. Create them with its `encode` method.")
        target_ids: list[list[int]] = [[]] * len(sources)
        if targets is not None:
            target_ids = list(map(self._encode_target, _normalise_lines(targets)))
        self._check_lengths(source_ids, target_ids)
        return source_ids, target_ids

    def _check_lengths(self, sources: Sequence[list[int]], targets: Sequence[list[int]]) -> None:
        for line_number, (source, target) in enumerate(zip(sources, targets, strict=True), 1):
            if problem := self.host.check_lengths(len(source), len(target)):
                raise CheatcodeError(f"Line {line_number} {problem}.")

    def _build_inputs(
        self,
        indices: Sequence[int],
        sources: Sequence[list[int]],
        targets: Sequence[list[int]],
        codes: Codes | None,
    ) -> tuple[Batch, CheatCode | None]:
        batch = self.tokenizer.build_batch(
            [sources[i] for i in indices], [targets[i] for i in indices]
        ).move_to(self.host.device)
        if codes is None:
            return batch, None
        return batch, codes.select(indices).build_model_input(self._get_code_encoder())

    def _get_code_encoder(self) -> CodeEncoder:
        if not self.host.adapter:
            raise CheatcodeError("The loaded model is a plain model, with no cheat code.")
        return self.host.adapter.encoder


def _normalise_lines(lines: Sequence[str]) -> list[str]:
    if isinstance(lines, str):
        raise CheatcodeError(f"Expected a list of sentences, not the string {lines[:40]!r}.")
    return list(map(normalise_line, lines))


def _score_tokens(logits: Tensor, target_ids: Tensor) -> Iterator[list[list]]:
    """Yield three B x T lists: each token's cost in bits, its rank, and the top-ranked token."""
    logits, ids = logits.flatten(0, 1), target_ids.flatten().to(logits.device)
    best_ids, ranks, nats = ids.clone(), torch.ones_like(ids), logits.new_empty(len(ids)).double()
    for block in split_row_blocks(logits):
        lprobs = logits[block].log_softmax(1, dtype=torch.float32)
        target_lprobs = lprobs.gather(1, ids[block, None])
        nats[block] = target_lprobs[:, 0].abs()
        rows = lprobs.amax(1).gt(target_lprobs[:, 0]).nonzero()[:, 0]  # the others rank first
        row_lprobs = lprobs[rows]
        ranks[block.start + rows] += row_lprobs.gt(target_lprobs[rows]).sum(1, dtype=torch.int32)
        best_ids[block.start + rows] = row_lprobs.max(1).indices
    bits = (nats / math.log(2)).round(decimals=4)
    return (column.view(target_ids.shape).tolist() for column in (bits, ranks, best_ids))
