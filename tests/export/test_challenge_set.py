import copy
import json

import pytest

from cheatcode_fairseq import api
from tests.support import STORED, read_lines, run_cli

REFERENCE = [
    "The dog sleeps in the garden.",
    "She quickly painted the players’ bus.",
    "We bought a house near the river.",
    "It rains.",
]
SOURCE = ["eins", "zwei", "drei", "vier"]
OUTPUTS = {
    "a": [
        REFERENCE[0],
        "He soon coloured that team coach.",
        "We got a house near the river.",
        "It rains.",
    ],
    "b": [
        REFERENCE[0],
        "He soon painted that team coach.",
        "We got a house near the river.",
        "It rains.",
    ],
}


@pytest.fixture(scope="module")
def analysis():
    options = api.Options(skip_input_checks=True, groups={"domain": list("wxyz")})
    return api.analyze(REFERENCE, OUTPUTS, src=SOURCE, options=options)


def test_files_are_parallel_and_hardest_first(analysis, tmp_path):
    records = api.export_challenge_set(analysis, tmp_path, top=4)
    assert [json.loads(line) for line in read_lines(tmp_path / "lines.jsonl")] == records
    assert [record["line"] for record in records] == [2, 3]  # the others have no error
    assert read_lines(tmp_path / "reference.txt") == REFERENCE[1:3]
    assert read_lines(tmp_path / "source.txt") == SOURCE[1:3]
    assert [(word["word"], word["index"]) for word in records[1]["words"]] == [("bought", 1)]
    assert records[1]["groups"]["domain"] == "y"


def test_category_ranks_by_its_words_only(analysis, tmp_path):
    records = api.export_challenge_set(analysis, tmp_path, top=2, category="pos=VERB")
    assert [[word["word"] for word in r["words"]] for r in records] == [["bought"], ["painted"]]


def test_stored_word_hardness_is_used_by_method(analysis, tmp_path):
    results = copy.deepcopy(analysis.results)
    results["words"]["hardness"] = {
        method: [
            [2.0 * (i == line)] * len(words)
            for i, words in enumerate(results["words"]["reference"])
        ]
        for method, line in (("overall", 0), ("fine-tuning", 3))
    }
    assert api.export_challenge_set(results, tmp_path)[0]["line"] == 1
    assert api.export_challenge_set(results, tmp_path, method="fine-tuning")[0]["line"] == 4


def test_late_corrections_rank_first_on_a_ladder(tmp_path):
    reference = ["a b c d", "e f g h", "i j k l"]
    rungs = {
        "baseline": ["a", "e", "i"],
        "iter1": ["a b c d", "e", "i"],
        "iter2": [*reference[:1], "e", reference[2]],
    }
    analysis = api.analyze(
        reference, rungs, options=api.Options(spacy_model="blank:en", skip_input_checks=True)
    )
    assert [r["line"] for r in api.export_challenge_set(analysis, tmp_path, top=2)] == [2, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top": 0}, "--top is 0"),
        ({"category": "VERB"}, "DIMENSION=LABEL"),
        ({"category": "pos=verb"}, "no label 'verb', only ADJ"),
        ({"category": "terms=x"}, "no dimension 'terms'"),
        ({"category": "pos=INTJ"}, "no hard word of that --category"),
        ({"method": "codes"}, "must be one of: overall"),
    ],
)
def test_invalid_arguments_write_nothing(analysis, tmp_path, options, message):
    with pytest.raises(api.CheatcodeError, match=message):
        api.export_challenge_set(analysis, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_export_replaces_only_its_own_files(analysis, tmp_path):
    (tmp_path / "source.txt").write_text("user data")
    with pytest.raises(api.CheatcodeError, match=r"contains source\.txt"):
        api.export_challenge_set(analysis, tmp_path)
    assert (tmp_path / "source.txt").read_text() == "user data"
    api.export_challenge_set(analysis, tmp_path / "out")
    results = copy.deepcopy(analysis.results)
    results["text"]["source"] = None
    api.export_challenge_set(results, tmp_path / "out")
    assert sorted(p.name for p in (tmp_path / "out").glob("[!.]*")) == [
        "lines.jsonl",
        "reference.txt",
    ]


def test_stored_study_is_exported_with_its_text_files(tmp_path, capsys):
    command, text = ["export", STORED / "study", "--out", tmp_path], STORED / "text"
    assert run_cli(*command) == 1
    assert "Pass the run's files as --ref and --src" in capsys.readouterr().err
    assert run_cli(*command, "--ref", text / "test.de") == 1
    assert "line 1: not the reference" in capsys.readouterr().err
    assert run_cli(*command, "--top", 2, "--ref", text / "test.en", "--src", text / "test.de") == 0
    indices = [json.loads(line)["line"] - 1 for line in read_lines(tmp_path / "lines.jsonl")]
    assert len(indices) == 2
    assert read_lines(tmp_path / "source.txt") == [read_lines(text / "test.de")[i] for i in indices]
