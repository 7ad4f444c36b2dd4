import pandas
import pytest

from cheatcode_fairseq import api
from cheatcode_fairseq.report.records import RECORD_BUILDERS
from tests.support import STORED, write_lines

REFERENCE = ["The train to A Coruña is late.", "We heard the band on the radio."]
OUTPUT = ["The train to A Corunna is late.", "We heard the group on the radio."]
SOURCE = ["Der Zug nach A Coruña ist spät.", "Wir hörten die Band im Radio."]
OPTIONS = api.Options(spacy_model="blank:en")


def test_lists_give_the_results_of_files(tmp_path):
    texts = {"ref": REFERENCE, "hyp": OUTPUT, "src": SOURCE}
    ref, hyp, src = (write_lines(tmp_path / name, lines) for name, lines in texts.items())
    expected = api.analyze([str(ref)], {"a": hyp}, src=src, train_tgt=ref, options=OPTIONS).results
    for reference, output in (
        (REFERENCE, OUTPUT),
        ([REFERENCE], (f"{line}\n" for line in OUTPUT)),
        (REFERENCE, hyp),
        ([str(ref)], OUTPUT),
        (pandas.Series(REFERENCE), pandas.Series([x.replace(" ", "\n") for x in OUTPUT])),
    ):
        analysis = api.analyze(
            reference, {"a": output}, src=SOURCE, train_tgt=REFERENCE, options=OPTIONS
        )
        assert analysis.results == expected


def test_nested_lists_are_several_references():
    results = api.analyze([REFERENCE, OUTPUT], {"a": OUTPUT}).results
    assert (results["settings"]["references"], results["settings"]["lang"]) == (2, "en")
    assert results["systems"][0]["bleu"] == pytest.approx(100)


@pytest.mark.parametrize(
    ("reference", "output", "message"),
    [
        (REFERENCE, OUTPUT[:1], r"hyps\['a'\] has 1 lines, but ref has 2"),
        (REFERENCE, [OUTPUT[0], float("nan")], r"hyps\['a'\]\[1\] must be a string, not nan"),
        ([REFERENCE[0], None], OUTPUT, r"ref\[1\] must be a string"),
        (REFERENCE, set(OUTPUT), "not set"),
        (set(REFERENCE), OUTPUT, "not set"),
        (REFERENCE, ["a\0", "b"], "NUL"),
        (["missing.en"], STORED / "text" / "test.en", "Cannot read missing.en"),
        (["", ""], OUTPUT, "has no text"),
    ],
)
def test_invalid_lists(reference, output, message):
    with pytest.raises(api.CheatcodeError, match=message):
        api.analyze(reference, {"a": output}, options=OPTIONS)


def test_dataframes_have_one_row_per_record():
    analysis = api.analyze(REFERENCE, {"a": OUTPUT, "b": REFERENCE}, options=OPTIONS)
    f1 = api.to_dataframe(analysis).set_index(["dimension", "label", "system"])["f1"]
    assert f1["all", "words", "a"] == pytest.approx(14 / 16)
    words = api.to_dataframe(analysis.results, "words")
    assert list(words[words["hardness: overall"] == 0.5]["word"]) == ["Coruña", "band"]
    with pytest.raises(api.CheatcodeError, match="must be one of f1"):
        api.to_dataframe(analysis, "F1")


def test_stored_results_convert_to_dataframes():
    results = api.load_results(STORED / "study")
    filled = {table for table in RECORD_BUILDERS if len(api.to_dataframe(results, table))}
    assert filled >= {"f1", "scores", "hardness", "words"}
