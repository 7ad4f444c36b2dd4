"""Extends spaCy's rule-based tokeniser to unspaced scripts and to very long runs of characters."""

import re
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray
from spacy.tokenizer import Tokenizer
from spacy.tokens import Doc
from spacy.vocab import Vocab

# spaCy searches the whole whitespace-delimited chunk for each affix that it removes, which is
# quadratic in a run of punctuation. So a chunk is cut at the first word end after 200 characters.
LONG_CHUNK = re.compile(r"\S{200}\w{0,50}+(?=\S)")
TokenHashes = tuple[NDArray[np.uint64], NDArray[np.intp]]  # each token's hash and chunk index


class SegmentingTokenizer:
    """Cuts a text into segments, and applies `tokenizer` to each.

    With `use_icu`, it also cuts at ICU's word boundaries, which are dictionary-based for Chinese,
    Japanese, Thai, Lao, Khmer and Burmese.
    """

    def __init__(self, tokenizer: Tokenizer, use_icu: bool) -> None:
        self.tokenizer, self.use_icu = tokenizer, use_icu

    def __call__(self, text: str) -> Doc:
        offsets = _find_icu_boundaries(text) if self.use_icu else []
        offsets += [
            match.end()
            for start, end in pairwise([0, *offsets, len(text)])
            for match in LONG_CHUNK.finditer(text, start, end)
        ]
        if not offsets:
            return self.tokenizer(text)
        segments = (text[start:end] for start, end in pairwise([0, *sorted(offsets), len(text)]))
        tokens = [token for segment in segments for token in self.tokenizer(segment)]
        words, spaces = [t.text for t in tokens], [bool(t.whitespace_) for t in tokens]
        doc = Doc(self.tokenizer.vocab, words=words, spaces=spaces)
        for token, original in zip(doc, tokens, strict=True):
            token.norm_ = original.norm_  # set by special cases, and a feature of the taggers
        return doc

    def hash_tokens(self, chunks: Sequence[str], has_stock_rules: bool) -> TokenHashes:
        """Tokenise each of `chunks`, which have no whitespace. The tokens are in any order.

        spaCy's own rules split a run of ASCII letters only if it is a special case: "cannot".
        """
        rules = self.tokenizer
        is_word = np.array(
            [
                has_stock_rules and c.isascii() and c.isalpha() and c not in rules.rules
                for c in chunks
            ]
        )
        word_indices, other_indices = np.flatnonzero(is_word), np.flatnonzero(~is_word)
        # An empty vocabulary computes no lexical attributes, which take most of the time.
        vocab = Vocab()
        patterns = (rules.prefix_search, rules.suffix_search, rules.infix_finditer)
        tokenizer = Tokenizer(vocab, rules.rules, *patterns, rules.token_match, rules.url_match)
        text = "\n".join([chunks[index] for index in other_indices.tolist()])
        hashes = SegmentingTokenizer(tokenizer, self.use_icu)(text).to_array("ORTH")
        is_token = hashes != vocab.strings["\n"]
        word_hashes = np.array([vocab.strings[chunks[i]] for i in word_indices.tolist()], np.uint64)
        return (
            np.concatenate([word_hashes, hashes[is_token]]),
            np.concatenate([word_indices, other_indices[(~is_token).cumsum()[is_token]]]),
        )


def _find_icu_boundaries(text: str) -> list[int]:
    """Return the offsets of the word boundaries that have no adjacent whitespace."""
    from icu4py.breakers import WordBreaker

    # ICU's own offsets count UTF-16 code units.
    offsets = list(accumulate(map(len, WordBreaker(text, "und"))))[:-1]
    return [i for i in offsets if not (text[i - 1].isspace() or text[i].isspace())]
