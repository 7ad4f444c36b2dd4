"""The demo's synthetic German-English corpus, from a seeded grammar with known difficulties.

- Choices that the source does not determine: every verb and adverb has several translations.
- Long-tailed names: invented surnames with Zipfian frequencies. As with transliterated names,
  each has its own English spelling, which copying does not give.
- Words unseen in training: some nouns occur only in the test set.
- A Fleetwood Mac problem: one band is frequent in training, where German spells it with a space,
  while the test source makes it part of a hyphenated compound.
"""

import random
from itertools import accumulate, product
from pathlib import Path

from cheatcode_fairseq.core.files import write_lines
from cheatcode_fairseq.corpus.parallel_text import Pair

LANGS = ("de", "en")
SPLIT_SIZES = {"train": 8000, "valid": 200, "test": 300}


def _parse_entries(text: str) -> list[Pair]:
    """Parse comma-separated `german=english` entries. A slash separates English alternatives."""
    return [(de, en) for de, en in (entry.strip().split("=") for entry in text.split(","))]


# All person nouns are masculine and all object nouns neuter, so entries need no gender.
PERSON_NOUNS = _parse_entries(
    "Lehrer=teacher, Arzt=doctor, Bäcker=baker, Fahrer=driver, Maler=painter, Richter=judge,"
    "Koch=chef, Gärtner=gardener, Sänger=singer, Anwalt=lawyer, Kellner=waiter, Pilot=pilot"
)
OBJECT_NOUNS = _parse_entries(
    "Haus=house, Auto=car, Buch=book, Boot=boat, Bild=picture, Fahrrad=bicycle, Klavier=piano,"
    "Pferd=horse, Fenster=window, Zelt=tent, Bett=bed, Messer=knife, Hemd=shirt, Regal=shelf"
)
UNSEEN_OBJECT_NOUNS = _parse_entries(
    "Gewächshaus=greenhouse, Fagott=bassoon, Floß=raft, Joch=yoke, Waffeleisen=griddle,"
    "Fernrohr=telescope, Kopfkissen=pillow, Gemälde=canvas, Sieb=sieve, Fass=barrel"
)
ADJECTIVES = _parse_entries(
    "alte=old, neue=new, rote=red, blaue=blue, grüne=green, weiße=white, schwere=heavy,"
    "gelbe=yellow, kleine=small, teure=expensive"
)
VERBS = _parse_entries(
    "kaufte=bought/purchased/acquired, reparierte=repaired/fixed/mended, sah=saw/noticed/spotted,"
    "fand=found/discovered/located, zeigte=showed/displayed/presented,"
    "prüfte=checked/examined/inspected, bekam=received/obtained/got, wählte=chose/picked/selected"
)
ADVERBS = _parse_entries(
    "schnell=quickly/rapidly/swiftly, oft=often/frequently/regularly,"
    "endlich=finally/eventually/ultimately, leise=quietly/silently/softly"
)
REPORTING_VERB = ("sagte", "said/stated/reported")
CITIES = _parse_entries(
    "Berlin=Berlin, München=Munich, Köln=Cologne, Wien=Vienna, Rom=Rome, Paris=Paris,"
    "Prag=Prague, Mailand=Milan, Warschau=Warsaw, Lissabon=Lisbon"
)
DAYS = _parse_entries(
    "Montag=Monday, Dienstag=Tuesday, Mittwoch=Wednesday, Donnerstag=Thursday, Freitag=Friday"
)
FIRST_NAMES = ("Anna", "Peter", "Maria", "Jürgen", "Laura", "Thomas", "Sofia", "David")
SURNAME_PREFIXES = "Bran Kol Mer Dor Hal Wen Tar Lin Ros Fal Gru Zim Pel Stör Nav Quis".split()  # noqa: SIM905
SURNAME_INFIXES = [""] + [vowel + consonant for vowel in "aeio" for consonant in "lnrst"]
SURNAME_SUFFIXES = _parse_entries(
    "ow=ov/off/eau, ski=sky/skiy/skij, itsch=ich/ic/itz, jew=yev/iev/eff, enko=enco/ynko/enka,"
    "jan=yan/ian/ien"
)
BAND = "Velvet Harbour"
UNSEEN_PROBABILITY, BAND_PROBABILITY = 0.15, 0.05


class Grammar:
    """A sampler of German-English sentence pairs, deterministic for a given `seed`."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.surnames = [
            (prefix + infix + de, prefix + infix + self.rng.choice(en.split("/")))
            for prefix, infix, (de, en) in product(
                SURNAME_PREFIXES, SURNAME_INFIXES, SURNAME_SUFFIXES
            )
        ]
        self.rng.shuffle(self.surnames)
        self.cumulative_surname_weights = list(
            accumulate(1 / rank for rank in range(1, len(self.surnames) + 1))
        )

    def generate_pair(self, test: bool) -> Pair:
        """Sample a sentence pair. `test` adds the difficulties that only the test set has."""
        subject, verb, direct_object = (
            self._sample_subject(test),
            self._sample_entry(VERBS),
            self._sample_object(test),
        )
        adverb = self._sample_entry(ADVERBS) if self._sample_bernoulli(0.6) else ("", "")
        location = (
            self._sample_phrase("in", "in", CITIES) if self._sample_bernoulli(0.6) else ("", "")
        )
        day = self._sample_phrase("am", "on", DAYS) if self._sample_bernoulli(0.4) else ("", "")
        de = [subject[0], verb[0], day[0], adverb[0], direct_object[0], location[0]]
        en = [subject[1], adverb[1], verb[1], direct_object[1], location[1], day[1]]
        if self._sample_bernoulli(0.3):
            speaker, reporting_verb = (
                self._sample_subject(test),
                self._sample_entry([REPORTING_VERB]),
            )
            de = [speaker[0], f"{reporting_verb[0]}, dass", de[0], *de[2:], de[1]]
            en = [speaker[1], reporting_verb[1], "that", *en]
        return _format_sentence(de), _format_sentence(en)

    def _sample_subject(self, is_test: bool) -> Pair:
        person = self._sample_entry(PERSON_NOUNS)
        if self._sample_bernoulli(BAND_PROBABILITY):
            compound = f"{BAND}-{person[0]}".replace(" ", "-")
            de = f"der {compound}" if is_test else f"der {person[0]} von {BAND}"
            return de, f"the {person[1]} of {BAND}"
        if self._sample_bernoulli(0.5):
            return f"der {person[0]}", f"the {person[1]}"
        surname = self.rng.choices(self.surnames, cum_weights=self.cumulative_surname_weights)[0]
        first_name = self.rng.choice(FIRST_NAMES)
        return f"{first_name} {surname[0]}", f"{first_name} {surname[1]}"

    def _sample_object(self, is_test: bool) -> Pair:
        noun = self._sample_entry(
            UNSEEN_OBJECT_NOUNS
            if is_test and self._sample_bernoulli(UNSEEN_PROBABILITY)
            else OBJECT_NOUNS
        )
        adjective = self._sample_entry(ADJECTIVES) if self._sample_bernoulli(0.6) else ("", "")
        return f"das {adjective[0]} {noun[0]}", f"the {adjective[1]} {noun[1]}"

    def _sample_phrase(self, de: str, en: str, nouns: list[Pair]) -> Pair:
        noun = self._sample_entry(nouns)
        return f"{de} {noun[0]}", f"{en} {noun[1]}"

    def _sample_entry(self, entries: list[Pair]) -> Pair:
        de, translations = self.rng.choice(entries)
        return de, self.rng.choice(translations.split("/"))

    def _sample_bernoulli(self, probability: float) -> bool:
        return self.rng.random() < probability


def _format_sentence(parts: list[str]) -> str:
    text = " ".join(" ".join(parts).split())
    return f"{text[0].upper()}{text[1:]}."


def write_corpus(
    output_directory: Path, seed: int = 1, sizes: dict[str, int] = SPLIT_SIZES
) -> None:
    """Write `SPLIT.de` and `SPLIT.en` with `sizes[SPLIT]` lines. All source lines are distinct."""
    grammar = Grammar(seed)
    used_sources: set[str] = set()
    for split, size in sizes.items():
        pairs: list[Pair] = []
        while len(pairs) < size:
            pair = grammar.generate_pair(test=split == "test")
            if pair[0] not in used_sources:
                used_sources.add(pair[0])
                pairs.append(pair)
        for lang, side in zip(LANGS, zip(*pairs, strict=True), strict=True):
            write_lines(output_directory / f"{split}.{lang}", side)
