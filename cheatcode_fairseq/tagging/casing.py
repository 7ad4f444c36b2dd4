"""Lower-casing for `--lowercase`, which keeps the tags that the cased text received."""

from bisect import bisect_left, bisect_right
from dataclasses import replace

import numpy as np

from cheatcode_fairseq.core.offsets import map_spans
from cheatcode_fairseq.tagging.tagger import Sentence


def lowercase_text(text: str) -> str:
    """Return `text` in lower case with unchanged offsets. Only `İ` would become two characters."""
    return text.replace("İ", "i").lower()


def project_tags(cased: Sentence, lowercased: Sentence) -> Sentence:
    """Return `lowercased` with the tags and entities of `cased`.

    Taggers need capitals, but tokenisation also depends on them (`Mr.` is one token and `mr.` two),
    so the tokens must come from the lower-cased text to match those of the outputs.
    """
    if not cased.words:
        return lowercased
    spans = np.array([cased.get_character_span(i, i + 1) for i in range(len(cased.words))])
    starts, ends = map_spans(spans, lowercase_text(cased.text), lowercased.text).T.tolist()
    indices = [max(bisect_right(starts, start) - 1, 0) for start in lowercased.starts]
    pos = tuple(cased.pos[index] for index in indices)
    morphology = tuple(cased.morphology[index] for index in indices if cased.morphology)
    entities = tuple(
        (
            bisect_left(lowercased.starts, starts[start]),
            bisect_left(lowercased.starts, ends[end - 1]),
            label,
        )
        for start, end, label in cased.entities
    )
    return replace(
        lowercased,
        pos=pos,
        entities=tuple(e for e in entities if e[0] < e[1]),
        morphology=morphology,
    )
