"""The rules that separate a name's variants from its misses, and the word alignment."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cheatcode_fairseq.diagnose.names.word_alignment import UNALIGNED, WordAlignment
from tests.diagnose.support import analyze_lines

# The language, the source and the reference. `{}` is the name's position.
FLIGHT = ("en", "Sie flogen am Montag nach {}.", "They flew to {} on Monday.")
MEETING = ("en", "Gestern trafen wir {} im Hotel.", "Yesterday we met {} at the hotel.")
GERMAN_TRIP = ("de", "We flew to {} on Monday.", "Wir flogen am Montag nach {}.")
GERMAN_GENITIVE = ("de", "We know {} very old plan.", "Wir kennen {} sehr alten Plan.")
GERMAN_RULE = ("de", "They spoke of {} in March.", "Sie sprachen über {} und andere Dinge.")
CHINESE = ("en", "昨天我们在酒店见到了{}。", "Yesterday we met {} at the hotel.")


def list_differences(results, system="x"):
    return [
        (key, entry["kind"], entry["found"])
        for row in (*results["names"], *results["variant_names"])
        for key in ("misses", "variants")
        for entry in row["systems"][system].get(key, ())
    ]


def analyze_names(directory, template, source_name, name, substitute):
    lang, source, target = template
    hyps, source_lines = {"x": [target.format(substitute)]}, [source.format(source_name)]
    return analyze_lines(directory, [target.format(name)], hyps, source_lines, lang=lang)


@pytest.mark.parametrize(
    ("template", "source_name", "name", "substitute", "kind"),
    [
        (FLIGHT, "Myanmar", "Myanmar", "Burma", "alias"),
        (GERMAN_TRIP, "the UK", "UK", "Großbritannien", "alias"),
        (GERMAN_TRIP, "the UK", "Großbritannien", "UK", "reference"),
        (FLIGHT, "Bayern", "Bavaria", "Bayern", "reference"),
        (MEETING, "Karin Lindqvist", "Karin Lindqist", "Karin Lindqvist", "reference"),
        (MEETING, "Lindqvist", "Karin Lindqvist", "Lindqvist", "reference"),
        (MEETING, "Juri Schukow", "Yuri Shukov", "Yury Shukow", "transliteration"),
        (CHINESE, "王小明", "Wang Xiaoming", "Wang Xiao Ming", "transliteration"),
        (GERMAN_GENITIVE, "Jimmy Carter's", "Jimmy Carters", "Jimmy Carter", "inflection"),
        (GERMAN_TRIP, "Sydney", "Sydney", "Sydneys", "inflection"),
        (GERMAN_TRIP, "Sweden", "Schweden", "Südschweden", "inflection"),
        (CHINESE, "世界卫生组织", "World Health Organization", "WHO", "alias"),
        (CHINESE, "国家林业局", "State Forestry Bureau", "State Forestry Agency", "translation"),
        (GERMAN_TRIP, "Covid Island", "Covid Island", "COVID Island", "alias"),
        (GERMAN_RULE, "Protocol 7", "Protocol 7", "Protokoll 7", "translation"),
    ],
)
def test_variant_is_listed_outside_misses(tmp_path, template, source_name, name, substitute, kind):
    results = analyze_names(tmp_path, template, source_name, name, substitute)
    assert results["names"] == []
    assert list_differences(results) == [("variants", kind, substitute)]


@pytest.mark.parametrize(
    ("template", "source_name", "name", "substitute"),
    [
        (FLIGHT, "Österreich", "Austria", "Australia"),
        (FLIGHT, "Bayern", "Bavaria", "Bavira"),
        (GERMAN_TRIP, "Italy", "Italien", "Italy"),
        (GERMAN_TRIP, "the UK", "UK", "Frankreich"),
        (GERMAN_RULE, "Boeing 747", "Boeing 747", "Boing 747"),
        (MEETING, "Karin Klopp", "Karin Klopp", "Klopp Karin"),
        (GERMAN_GENITIVE, "Angela Merkel's", "Angela Merkels", "Angela Merkle"),
        (MEETING, "Anna Williams", "Anna Williams", "Anna William"),
        (MEETING, "Anna Hopp", "Anna Hopp", "Anna Hop"),
        (CHINESE, "王小明", "Wang Xiaoming", "Wang Daming"),
        (CHINESE, "国家林业局", "State Forestry Bureau", "State Forrestry Bureau"),
    ],
)
def test_error_that_resembles_a_variant_is_a_miss(
    tmp_path, template, source_name, name, substitute
):
    results = analyze_names(tmp_path, template, source_name, name, substitute)
    assert [(key, found) for key, _, found in list_differences(results)] == [("misses", substitute)]


def test_lowercase_output_that_copies_the_source_is_a_variant(tmp_path):
    source, reference = ["Sie wohnen in Bayern."], ["They live in Bavaria."]
    hyps = {"x": ["they live in bayern."]}
    results = analyze_lines(tmp_path, reference, hyps, source, lowercase=True)
    assert list_differences(results) == [("variants", "reference", "bayern")]


def test_noun_that_is_tagged_without_its_number_is_a_variant(tmp_path):
    results = analyze_names(tmp_path, GERMAN_RULE, "Article 50", "Article 50", "Artikel 50")
    assert list_differences(results) == [("variants", "translation", "Artikel")]


def test_place_inside_a_copied_name_is_a_variant(tmp_path):
    source, reference = ["He left the Bank of Italy."], ["Er verließ die Notenbank in Italien."]
    hyps = {"x": ["Er verließ die Bank of Italy."]}
    results = analyze_lines(tmp_path, reference, hyps, source, lang="de")
    assert list_differences(results) == [("variants", "reference", "Italy")]


def test_name_that_the_reference_adds_is_a_variant(tmp_path):
    source, reference = ["Er wohnt in Graz."], ["He lives in Graz, Austria."]
    results = analyze_lines(tmp_path, reference, {"x": ["He lives in Graz."]}, source)
    assert list_differences(results) == [("variants", "reference", "")]


def test_translated_name_in_an_omitted_sentence_is_a_miss(tmp_path):
    source = ["Es regnete den ganzen Tag. Danach fuhren wir mit dem alten Zug durch Bayern."]
    reference = ["It rained all day. Afterwards we took the old train through Bavaria."]
    results = analyze_lines(tmp_path, reference, {"x": ["It rained all day."]}, source)
    assert list_differences(results) == [("misses", "dropped", "")]


def test_substitute_is_found_in_a_reordered_output(tmp_path):
    reference = ["The prize went to Helen Marsh, the jury announced after a long debate."]
    output = ["After a long debate, the jury announced that the prize went to Tom Baker."]
    results = analyze_lines(tmp_path, reference, {"x": output})
    assert list_differences(results) == [("misses", "replaced", "Tom Baker")]


@pytest.mark.parametrize(
    ("system_count", "ladders", "expected"),
    [(5, None, "variants"), (4, None, "misses"), (5, {"one model": ["s*"]}, "misses")],
)
def test_consensus_needs_five_independent_systems(tmp_path, system_count, ladders, expected):
    _, source, _ = FLIGHT
    verbs = ["flew", "went", "travelled", "came", "drove"][:system_count]
    hyps = {f"s{i}": [f"They {verb} to Sicily on Monday."] for i, verb in enumerate(verbs)}
    reference = ["They flew to Sardinia on Monday."]
    results = analyze_lines(tmp_path, reference, hyps, [source.format("Sizilien")], ladders=ladders)
    assert [key for key, *_ in list_differences(results, "s0")] == [expected]


@pytest.mark.parametrize(
    ("source", "name", "substitute"),
    [
        ("Wir sahen heute Fleetwood Mac.", "Fleetwood Mac", "Yankees Mac"),
        ("我们今天见到了张忠谋。", "Morris Chang", "Zhang Zhongmou"),
    ],
    ids=["a copied name", "a romanised person"],
)
def test_consensus_on_a_substitute_does_not_hide_a_miss(tmp_path, source, name, substitute):
    verbs = ["saw", "heard", "met", "watched", "visited"]
    hyps = {verb: [f"We {verb} {substitute} today."] for verb in verbs}
    results = analyze_lines(tmp_path, [f"We saw {name} today."], hyps, [source])
    assert list_differences(results, "saw") == [("misses", "replaced", substitute)]


def test_repeated_word_is_aligned_by_its_context():
    reference, output = (
        "Kim sings loudly and Kim reads books",
        "Kim reads books and Kim sings loudly",
    )
    assert WordAlignment(reference.split(), output.split()).links == [4, 5, 6, 3, 0, 1, 2]


WORD_LISTS = st.lists(st.sampled_from(["the", "Oslo", "Olso", "rains", "rain", "北"]), max_size=20)


@given(WORD_LISTS, WORD_LISTS, st.sampled_from([1, 15]))
def test_alignment_is_one_to_one(reference, output, repeat_count):
    alignment = WordAlignment(reference * repeat_count, output * repeat_count)
    links = {(i, j) for i, j in enumerate(alignment.links) if j != UNALIGNED}
    assert links == {(i, j) for j, i in enumerate(alignment.inverse_links) if i != UNALIGNED}
