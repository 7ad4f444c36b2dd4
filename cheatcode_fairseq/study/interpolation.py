"""Decoding from a mix of two references' codes, as in Pal and Heafield (2022)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.diagnose.metrics import build_metrics
from cheatcode_fairseq.report.charts import Chart
from cheatcode_fairseq.report.figures import build_interpolation_figure
from cheatcode_fairseq.tagging.language_codes import get_base_language
from cheatcode_fairseq.tagging.language_inference import detect_language

if TYPE_CHECKING:
    from cheatcode_fairseq.ladders.translator import Translator

DEFAULT_WEIGHTS = tuple(step / 10 for step in range(11))


@dataclass(frozen=True)
class Interpolation:
    """The result of `interpolate`, with one entry for each weight.

    Attributes:
        weights: The weights of reference A's code.
        translations: The translation from each mix.
        bleu_a: Its BLEU against reference A.
        bleu_b: Its BLEU against reference B.
    """

    weights: list[float]
    translations: list[list[str]]
    bleu_a: list[float]
    bleu_b: list[float]

    def figure(self) -> Chart:
        """Return a chart of both BLEU scores by weight."""
        curves = {"against reference A": self.bleu_a, "against reference B": self.bleu_b}
        return build_interpolation_figure(self.weights, curves)


def interpolate(
    model: "Translator",
    sources: Sequence[str],
    reference_a: Sequence[str],
    reference_b: Sequence[str],
    rung: str,
    weights: Sequence[float] = DEFAULT_WEIGHTS,
    lang: str | None = None,
) -> Interpolation:
    """Translate from λ·code(A) + (1 − λ)·code(B), for each λ in `weights`.

    Args:
        model: A model with codes, from `load_model`.
        sources: The source sentences.
        reference_a: One translation of each.
        reference_b: Another translation of each.
        rung: A fixed code, such as `cc25f`.
        weights: The values of λ, from 0 to 1.
        lang: The target language, which selects BLEU's tokeniser. By default it is detected.
    """
    if not (lang := lang or detect_language([*reference_a, *reference_b])):
        raise CheatcodeError('Cannot detect the references\' language. Pass it, as in lang="en".')
    codes_a, codes_b = model.encode(reference_a, rung), model.encode(reference_b, rung)
    mixes = [codes_a.mix(codes_b, weight) for weight in weights]
    translations = [model.translate(sources, codes) for codes in mixes]
    metrics = (
        build_metrics(get_base_language(lang), [lines])["bleu"]
        for lines in (reference_a, reference_b)
    )
    scores = ([m.corpus_score(lines, None).score for lines in translations] for m in metrics)
    return Interpolation(list(weights), translations, *scores)
