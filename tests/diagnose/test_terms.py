import pytest

from cheatcode_fairseq import api
from cheatcode_fairseq.diagnose.term_files import read_terms
from tests.diagnose.support import analyze_lines

BLANK = {"spacy_model": "blank:en"}
GLOSSARY = [("Netz", "network"), ("neuronales Netz", "neural network")]


def count_words(results, name, system):
    cell = results["f1"]["terms"][name][system]
    return cell["ref"], cell["hyp"], cell["matched"]


def test_terms_are_a_category_of_whole_words_and_phrases(tmp_path):
    reference = ["Neural networks and a neural network", "Neural network use in the US helps us"]
    output = ["Neural networks and a neuronal network", "Neural network use in the USA helps US us"]
    terms = {"ml": ["neural network"], "countries": ["US", "USA"], "both": ["network", "US"]}
    results = analyze_lines(tmp_path, reference, {"a": output}, terms=terms, **BLANK)
    assert count_words(results, "ml", "a") == (4, 3, 3)
    assert count_words(results, "countries", "a") == (1, 2, 1)
    assert count_words(results, "both", "a") == (3, 3, 3)
    assert results["terminology"] == {}
    lowercased = analyze_lines(
        tmp_path, reference, {"a": output}, terms=terms, lowercase=True, **BLANK
    )
    assert count_words(lowercased, "countries", "a") == (2, 3, 2)


def test_terms_are_normalised_like_the_text(tmp_path):
    lines = ["the players’ union sent an e-mail"]
    terms = {"x": ["players' union"], "absent": ["Gewerkschaft"]}
    results = analyze_lines(tmp_path, lines, {"a": lines}, terms=terms, **BLANK)
    assert count_words(results, "x", "a") == (3, 3, 3)
    assert any("No term of --terms absent" in note for note in results["notes"])


def test_terminology_accuracy_counts_occurrences_that_the_reference_confirms(tmp_path):
    source = ["ein neuronales Netz", "Netz an Netz", "das Netz der Spinne", "ein Auto"]
    reference = ["a neural network", "network to network", "the web of the spider", "a car"]
    outputs = {
        "a": ["a neuronal network", "network to net", "the network", "an automobile"],
        "b": ["a neural network", "network network network", "the web", "a car"],
    }
    terms = {"g": [*GLOSSARY, ("Auto", "car"), ("Auto", "automobile")]}
    results = analyze_lines(tmp_path, reference, outputs, src=source, terms=terms, **BLANK)
    section = results["terminology"]["g"]
    assert (section["occurrences"], section["not_in_reference"]) == (4, 1)
    assert [scores["accuracy"] for scores in section["systems"].values()] == [0.5, 1]
    missed = {term["source"]: term["missed_lines"] for term in section["terms"]}
    assert missed == {"neuronales Netz": {"a": [1]}, "Netz": {"a": [2]}, "Auto": {}}
    with pytest.raises(api.CheatcodeError, match="needs the source"):
        analyze_lines(tmp_path, reference, outputs, terms=terms, **BLANK)


@pytest.mark.parametrize(
    ("filename", "content"),
    [
        ("g.tsv", "Netz\tnetwork\nneuronales Netz\tneural network"),
        (
            "g.txt",
            "\ufeffSource\tTarget\r\n Netz \tnetwork\t\r\n\r\nneuronales Netz\tneural network\r\n",
        ),
        ("g.csv", 'Netz,network\n"neuronales Netz","neural network"\nNetz,network\n,\n'),
        ("g.csv", "source term;target term\nNetz;network\nneuronales Netz;neural network\n"),
        ("g.csv", "sep=;\nNetz;network\nneuronales Netz;neural network\n"),
    ],
)
def test_glossary_formats(tmp_path, filename, content):
    (path := tmp_path / filename).write_bytes(content.encode())
    assert read_terms("g", path) == GLOSSARY


def test_quotation_marks_and_commas_in_a_plain_list_are_text(tmp_path):
    terms = ['"smart" meter', "Washington, D.C.", '5" disk']
    (path := tmp_path / "terms.txt").write_text("\n".join(terms))
    assert read_terms("g", path) == [(term,) for term in terms]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\tb\tc\n", "line 1 has 3 columns"),
        ("a\tb\nc\n", "line 2 has a column count of 1, but line 1 has 2"),
        ("a\tb\n\tc\n", "line 2 has an empty first column"),
        ("Netz,network\nAuto,car\n", "contains ','"),
        ('{"Netz": "network", "Auto": "car"}', "is JSON"),
        ("\n\n", "has no terms"),
    ],
)
def test_invalid_term_files(tmp_path, content, message):
    (path := tmp_path / "terms.txt").write_text(content)
    with pytest.raises(api.CheatcodeError, match=message):
        read_terms("g", path)


@pytest.mark.parametrize("lowercase", [False, True])
def test_morphology_subdivides_verbs_outside_the_main_ranking(tmp_path, lowercase):
    reference, output = ["She walked home.", "He walks home."], ["She ran home.", "He walks home."]
    results = analyze_lines(tmp_path, reference, {"a": output}, lowercase=lowercase)
    table, ranking = results["f1"]["morphology"], results["hardness"]["systems"]
    assert [table[f"VERB.Tense={tense}"]["a"]["f1"] for tense in ("Past", "Pres")] == [0, 1]
    assert "VERB.Tense=Past" in [row["label"] for row in ranking["morphology"]]
    assert "morphology" not in [row["dimension"] for row in ranking["categories"]]
