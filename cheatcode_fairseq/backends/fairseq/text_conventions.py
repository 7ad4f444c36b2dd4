"""The casing and punctuation of a model's training text, as its dictionary shows them."""

import math
import re
from collections.abc import Callable

from fairseq.data import Dictionary

from cheatcode_fairseq.corpus.segmenters import BYTE_TOKEN, Segmenter

# Byte tokens, language tags and placeholders, which have capitals in a lower-cased dictionary.
CONTROL_SYMBOL = re.compile(r"<.+>|\[.+\]|__.+__")
# The substitutions of Moses's `normalize-punctuation.perl`.
ASCII_PUNCTUATION = {
    **dict.fromkeys("“”„«»", '"'),
    **dict.fromkeys("‘’‚´", "'"),
    **{"–": "-", "—": " - ", "…": "..."},
}
SENTENCE_END_TOKENS = (".", "?", "!")


def is_lowercased(dictionary: Dictionary) -> bool:
    """Return whether `dictionary` has lower-case letters and no upper-case ones."""
    return "".join(s for s in dictionary.symbols if not CONTROL_SYMBOL.fullmatch(s)).islower()


class TextConventions:
    """Converts plain text to the conventions of `dictionary`, and restores truecased output."""

    def __init__(self, dictionary: Dictionary, segmenter: Segmenter, truecase: bool) -> None:
        self.dictionary, self.segmenter = dictionary, segmenter
        self.lowercase = is_lowercased(dictionary)
        self.truecase = truecase and not self.lowercase
        self.log_total_count = math.log1p(sum(dictionary.count))
        characters = set("".join(dictionary.symbols))
        has_byte_tokens = any(map(BYTE_TOKEN.fullmatch, dictionary.symbols))
        unknown_marks = () if has_byte_tokens else ASCII_PUNCTUATION.keys() - characters
        self.punctuation_table = {ord(mark): ASCII_PUNCTUATION[mark] for mark in unknown_marks}

    def replace_punctuation(self, text: str) -> str:
        """Replace the typographic punctuation that would otherwise become `<unk>`."""
        return text.translate(self.punctuation_table)

    def apply_casing(self, text: str) -> str:
        if self.truecase:
            return _map_initial_words(text, self._choose_casing)
        return text.lower() if self.lowercase else text

    def restore_casing(self, text: str) -> str:
        if self.truecase:
            return _map_initial_words(text, lambda word: word[0].upper() + word[1:])
        return text

    def _choose_casing(self, word: str) -> str:
        """Return the likelier spelling of `word` under the dictionary's unigram counts."""
        return max(word.lower(), word, key=self._compute_log_probability)

    def _compute_log_probability(self, word: str) -> float:
        counts, indices = self.dictionary.count, self.dictionary.indices
        return sum(
            (math.log1p(counts[indices[subword]]) if subword in indices else -self.log_total_count)
            - self.log_total_count
            for subword in self.segmenter.split_lines([word])[0]
        )


def _map_initial_words(text: str, convert_word: Callable[[str], str]) -> str:
    """Apply `convert_word` to the first alphanumeric token of each sentence in `text`."""
    tokens, is_initial = text.split(" "), True
    for index, token in enumerate(tokens):
        if is_initial and token[:1].isalnum():
            tokens[index], is_initial = convert_word(token), False
        elif token in SENTENCE_END_TOKENS:
            is_initial = True
    return " ".join(tokens)
