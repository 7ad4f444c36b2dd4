"""How an output differs from the reference: a moved word, another form, or another word."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import LCSseq

from cheatcode_fairseq.diagnose.matching import UNMATCHED, match_words
from cheatcode_fairseq.tagging.tagger import Sentence

DIFFERENCE_KINDS = ("same", "moved", "different_form", "different_word")
SAME, MOVED, DIFFERENT_FORM, DIFFERENT_WORD = range(len(DIFFERENCE_KINDS))
Stemmer = Callable[[str], str]


def classify_differences(
    reference: Sentence, output: Sentence, stem_word: Stemmer
) -> NDArray[np.intp]:
    """Return an index into `DIFFERENCE_KINDS` for each word of `reference`.

    A longest common subsequence is the same. Of the remaining words, equal ones are moved, and
    those with one stem differ in form. Each output word accounts for one reference word at most.
    """
    kinds = np.full(len(reference.words), SAME)
    edits = LCSseq.editops(reference.words, output.words)
    reference_indices = [edit.src_pos for edit in edits if edit.tag == "delete"]
    output_indices = [edit.dest_pos for edit in edits if edit.tag == "insert"]
    kinds[reference_indices] = DIFFERENT_WORD
    for kind in (MOVED, DIFFERENT_FORM):
        links = match_words(
            _build_keys(reference, reference_indices, stem_word if kind != MOVED else None),
            _build_keys(output, output_indices, stem_word if kind != MOVED else None),
        )
        kinds[[reference_indices[link] for link in links if link != UNMATCHED]] = kind
        reference_indices = [index for index in reference_indices if kinds[index] != kind]
        output_indices = [i for i, x in zip(output_indices, links, strict=True) if x == UNMATCHED]
    return kinds


def _build_keys(sentence: Sentence, indices: Sequence[int], stem_word: Stemmer | None) -> list[str]:
    """Return the words at `indices` or, with `stem_word`, keys that all their forms share."""
    words = sentence.words
    if stem_word is None:
        return [words[index] for index in indices]
    keys = []
    for index in indices:
        features = sentence.morphology[index] if sentence.morphology else ""
        if "PronType=Art" in features and index + 1 < len(words):
            # Stemmers do not relate "der" to "die", so articles match by the word that follows.
            keys.append(f"{'Definite=Def' in features} {stem_word(words[index + 1].lower())}")
        else:
            keys.append(stem_word(words[index].lower()))
    return keys
