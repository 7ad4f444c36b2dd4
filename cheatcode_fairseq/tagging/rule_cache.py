"""Caches the matches of spaCy's attribute ruler, which otherwise tries each rule on each token."""

from spacy.language import Language
from spacy.matcher import Matcher
from spacy.pipeline import AttributeRuler
from spacy.tokens import Doc

KEY_ATTRIBUTES: list[int | str] = ["TAG", "DEP", "LOWER", "IS_SPACE"]
MIN_RULE_COUNT = 20  # fewer rules are faster than the cache


def cache_rule_matches(nlp: Language) -> None:
    """Replace the `match` method of each large attribute ruler of `nlp`."""
    for _, pipe in nlp.pipeline:
        if type(pipe) is AttributeRuler:
            matcher = _CachedMatcher(pipe)
            if len(matcher.token_matcher) >= MIN_RULE_COUNT:
                pipe.match = matcher.match_rules  # type: ignore[method-assign]


class _CachedMatcher:
    """Matches the patterns that test one token's `KEY_ATTRIBUTES` once for each distinct key."""

    def __init__(self, ruler: AttributeRuler) -> None:
        self.token_matcher, self.other_matcher = (Matcher(ruler.vocab, False) for _ in range(2))
        self.rule_indices: dict[int, int] = {}  # by match ID
        self.ids_by_key: dict[tuple[int, ...], list[int]] = {}
        for index in range(len(ruler.attrs)):
            self.rule_indices[ruler.vocab.strings[str(index)]] = index
            for pattern in ruler.matcher.get(str(index))[1]:
                is_cacheable = len(pattern) == 1 and set(KEY_ATTRIBUTES).issuperset(pattern[0])
                matcher = self.token_matcher if is_cacheable else self.other_matcher
                matcher.add(str(index), [pattern])

    def match_rules(self, doc: Doc) -> list[tuple[int, int, int, int]]:
        """Return each match's rule index, match ID, start and end, in ascending order."""
        matches = set(self.other_matcher(doc, allow_missing=True) if self.other_matcher else ())
        for index, key in enumerate(map(tuple, doc.to_array(KEY_ATTRIBUTES).tolist())):
            if (match_ids := self.ids_by_key.get(key)) is None:
                found = self.token_matcher(doc[index : index + 1], allow_missing=True)
                match_ids = self.ids_by_key[key] = [match_id for match_id, _, _ in found]
            for match_id in match_ids:
                matches.add((match_id, index, index + 1))
        return sorted((self.rule_indices[match[0]], *match) for match in matches)
