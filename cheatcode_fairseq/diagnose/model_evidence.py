"""What the rungs' sidecars add to an analysis: bits, controls and the probabilities of names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

from cheatcode_fairseq.core.bootstrap import Bootstrap
from cheatcode_fairseq.core.result_sections import (
    ControlScore,
    ForcedName,
    RungControls,
    SubwordProbabilities,
)
from cheatcode_fairseq.core.sidecar import ControlSample, ForcedLine, read_sidecar
from cheatcode_fairseq.diagnose.bits import BitsAccumulator, SubwordAlignment
from cheatcode_fairseq.diagnose.metrics import CorpusScorer
from cheatcode_fairseq.diagnose.names.candidates import Mention
from cheatcode_fairseq.diagnose.tagged_inputs import TaggedInputs

# A rung ignores its source if it keeps this fraction of its BLEU with another sentence's source.
IGNORES_SOURCE_FRACTION = 0.9
SAMPLE_SEED = 0  # for the intervals of controls that cover a sample of the lines


@dataclass
class ModelEvidence:
    """Collects the sidecars' evidence. `mentions` has, by name, the mention to report on."""

    tagged: TaggedInputs
    mentions: Mapping[str, Mention]
    bits: BitsAccumulator
    forced_names: dict[str, ForcedName] = field(default_factory=dict)
    controls: dict[str, ControlSample] = field(default_factory=dict)
    stale_systems: list[str] = field(default_factory=list)

    def read_sidecars(self, systems: Sequence[tuple[str, Path]]) -> None:
        """Read one sidecar at a time, because each is larger than the test set."""
        inputs, alignment = self.tagged.inputs, None
        for system, path in systems:
            if (sidecar := read_sidecar(path)) is None:
                continue
            if not sidecar.belongs_to(inputs.references[0], inputs.systems.get(system, ())):
                self.stale_systems.append(system)
                continue
            if alignment is None or not alignment.has_same_spans(sidecar.lines):
                lines = list(map(self.tagged.apply_casing, inputs.references[0]))
                alignment = SubwordAlignment(lines, self.tagged.references[0], sidecar.lines)
            self.bits.add_system(system, sidecar.lines, alignment)
            if (sample := sidecar.get_control_sample()).controls:
                self.controls[system] = sample
            for name, mention in self.mentions.items():
                indices = alignment.find_subword_indices(mention.line, mention.start, mention.end)
                entry = self.forced_names.setdefault(
                    name, {"line": mention.line + 1, "systems": {}}
                )
                line = sidecar.lines[mention.line]
                entry["systems"][system] = _select_subwords(line, indices.tolist())

    def score_controls(
        self, scorer: CorpusScorer, bleu: Mapping[str, float]
    ) -> dict[str, RungControls]:
        """Return the BLEU of each control by system, beside the system's on the same lines."""
        section: dict[str, RungControls] = {}
        for indices, group in groupby(self.controls.items(), lambda item: item[1].indices):
            samples, is_sample = dict(group), len(indices) < len(scorer.references[0])
            translations: dict[str, list[str]] = {}
            for system, sample in samples.items():
                translations |= {f"{kind} {system}": x for kind, x in sample.controls.items()}
                if is_sample:
                    lines = self.tagged.inputs.systems[system]
                    translations[f"sample {system}"] = [lines[i] for i in indices]
            sample_scorer = _restrict_scorer(scorer, indices) if is_sample else scorer
            scores, _ = sample_scorer.score_systems(translations, ["bleu"])
            rows = {row["name"]: row for row in scores}
            for system, sample in samples.items():
                controls = section[system] = {}
                own_bleu = rows[f"sample {system}"]["bleu"] if is_sample else bleu[system]
                for kind in sample.controls:
                    row = rows[f"{kind} {system}"]
                    controls[kind] = ControlScore(
                        bleu=row["bleu"], low=row["bleu_low"], high=row["bleu_high"]
                    )
                    if kind == "other_source":
                        threshold = IGNORES_SOURCE_FRACTION * own_bleu
                        controls["ignores_source"] = 0 < threshold <= row["bleu"]
                if is_sample:
                    controls["sample_lines"], controls["sample_bleu"] = len(indices), own_bleu
        return section


def _restrict_scorer(scorer: CorpusScorer, indices: Sequence[int]) -> CorpusScorer:
    references = [[lines[i] for i in indices] for lines in scorer.references]
    return replace(scorer, references=references, bootstrap=Bootstrap(len(indices), SAMPLE_SEED))


def _select_subwords(line: ForcedLine, indices: Sequence[int]) -> SubwordProbabilities:
    return {
        "subwords": [line.subwords[i] for i in indices],
        "probabilities": [float(f"{2 ** -line.bits[i]:.4g}") for i in indices],
        "ranks": [line.ranks[i] for i in indices],
        "preferred": [line.preferred[i] for i in indices],
    }
