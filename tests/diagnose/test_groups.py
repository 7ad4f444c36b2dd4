import random

import numpy as np
import pytest
import sacrebleu

from cheatcode_fairseq import api
from cheatcode_fairseq.diagnose.inputs import read_test_set
from cheatcode_fairseq.diagnose.line_groups import read_line_labels
from cheatcode_fairseq.diagnose.metrics import SCORE_FUNCTIONS, build_metrics
from tests.diagnose.support import analyze_lines, corrupt_lines, generate_lines
from tests.support import run_cli, write_lines

REFERENCE = generate_lines(120)
DOMAINS = ["news", "legal"] * 60
BLANK = {"spacy_model": "blank:en"}


def corrupt_by_domain(news_rate, legal_rate):
    news, legal = (corrupt_lines(REFERENCE, rate, seed=1) for rate in (news_rate, legal_rate))
    return [(legal if d == "legal" else news)[index] for index, d in enumerate(DOMAINS)]


def test_group_scores_equal_those_of_the_group_alone(tmp_path):
    outputs = {"a": corrupt_by_domain(0.1, 0.5), "b": corrupt_by_domain(0.1, 0.2)}
    results = analyze_lines(tmp_path, REFERENCE, outputs, groups={"domain": DOMAINS}, **BLANK)
    reference, output = REFERENCE[1::2], outputs["b"][1::2]
    alone = analyze_lines(tmp_path, reference, {"b": output}, **BLANK)
    cell = results["groups"]["domain"]["legal"]["b"]
    assert cell["lines"] == 60
    assert cell["bleu"] == pytest.approx(sacrebleu.corpus_bleu(output, [reference]).score)
    assert cell["chrf"] == pytest.approx(sacrebleu.corpus_chrf(output, [reference]).score)
    assert cell["f1"] == pytest.approx(alone["f1"]["all"]["words"]["b"]["f1"])
    assert cell["bleu_low"] < cell["bleu"] < cell["bleu_high"]
    assert cell["chrf_p"] < 0.01
    assert results["groups"]["domain"]["news"]["b"]["chrf_p"] == 1
    rows = results["ranking"]["groups"]["domain"]
    assert [(row["label"], row["verdict"]) for row in rows] == [("legal", "hard"), ("news", "easy")]


def test_group_hardness_on_a_ladder_is_the_mean_word_hardness(tmp_path):
    outputs = {"baseline": corrupt_by_domain(0.6, 0.6), "iter1": corrupt_by_domain(0, 0.6)}
    results = analyze_lines(tmp_path, REFERENCE, outputs, groups={"domain": DOMAINS}, **BLANK)
    rows = results["ranking"]["groups"]["domain"]
    assert [(row["label"], row["verdict"]) for row in rows] == [("legal", "hard"), ("news", "easy")]
    legal_scores = np.concatenate(results["words"]["hardness"]["overall"][1::2])
    assert rows[0]["score"] == pytest.approx(legal_scores.mean(), abs=1e-4)
    (finding,) = [f for f in api.findings(results) if f.title == "By domain"]
    assert f"domain legal ({legal_scores.mean():.2f})" in finding.text


def test_length_bands_and_small_groups(tmp_path):
    reference = [" ".join(["word"] * count) for count in (9, 10, 19, 100)]
    results = analyze_lines(tmp_path, reference, {"a": reference, "b": ["word"] * 4}, **BLANK)
    table = results["groups"]["length"]
    assert {label: cells["a"]["lines"] for label, cells in table.items()} == {
        "1-9": 1,
        "10-19": 2,
        "100+": 1,
    }
    assert table["10-19"]["b"]["length_ratio"] == pytest.approx(2 / 29)
    assert table["10-19"]["b"]["chrf_low"] is table["10-19"]["b"]["chrf_p"] is None


def test_wmt_xml_labels_are_groups(tmp_path):
    documents = "".join(
        f'<doc id="d{i}" domain="{domain}" origlang="de">\n<ref lang="en" translator="A"><p>\n'
        f'<seg id="1">{REFERENCE[i]}</seg>\n</p></ref>\n</doc>\n'
        for i, domain in enumerate(["news", "social", "news"])
    )
    path = write_lines(tmp_path / "test.xml", [f"<dataset>\n{documents}</dataset>"])
    groups = api.analyze(path, {"a": REFERENCE[:3]}, options=api.Options(**BLANK)).results["groups"]
    assert list(groups["docid"]) == ["d0", "d1", "d2"]
    assert groups["domain"]["news"]["a"]["lines"] == 2


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", "b"], "has 2 lines, but the test set has 3"),
        (["domain", "a", "b", "c"], "If its first line is a header"),
        (["news\td1", "news\td2", "law\td3"], "several columns"),
        (['{"domain": "a"}'] * 3, "JSON"),
        (["", "", ""], "has no labels"),
    ],
)
def test_resolve_rejects_invalid_labels_before_any_translation_exists(tmp_path, labels, message):
    test_set = read_test_set(write_lines(tmp_path / "test.en", REFERENCE[:3]), None)
    options = api.Options(groups={"domain": write_lines(tmp_path / "labels", labels)}, **BLANK)
    with pytest.raises(api.CheatcodeError, match=f"--groups domain: .*{message}"):
        options.resolve("en", test_set=test_set)


def test_labels_are_normalised(tmp_path):
    (path := tmp_path / "labels").write_bytes("\ufeffcafe\u0301 \r\n\r\n café\r\n".encode())
    assert read_line_labels("x", path).lines == ["café", "", "café"]


def test_command_line_skips_annotation_files_in_a_directory_of_systems(tmp_path, capsys):
    reference = write_lines(tmp_path / "ref.en", REFERENCE[:3])
    write_lines(tmp_path / "a.en", REFERENCE[:3])
    labels = write_lines(tmp_path / "domain.txt", ["x", "", "x", ""])
    arguments = ["analyze", "--ref", reference, "--hyp-dir", tmp_path, "--out", tmp_path / "out"]
    arguments += ["--spacy-model", "blank:en", "--groups", labels]
    assert run_cli(*arguments) == 0
    table = api.load_results(tmp_path / "out")["groups"]["domain"]
    assert {label: list(cells) for label, cells in table.items()} == {
        "(no label)": ["a"],
        "x": ["a"],
    }
    assert run_cli(*arguments, "--groups", f"domain={labels}") == 1
    assert "Duplicate --groups name 'domain'" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["bleu", "chrf"])
def test_vectorised_scores_equal_sacrebleu(name):
    rng = random.Random(1)
    lines = [" ".join(rng.choices("abcd", k=rng.randrange(9))) for _ in range(600)]
    metric = build_metrics("en", [[""]])[name]
    counts = metric._extract_corpus_statistics(lines[:300], [lines[300:]])
    expected = [metric._compute_score_from_stats(row).score for row in counts]
    assert SCORE_FUNCTIONS[name](np.array(counts)) == pytest.approx(expected)


def test_random_labels_give_no_verdict(tmp_path):
    reference = generate_lines(960)
    outputs, labels = {"a": corrupt_lines(reference, 0.3, 1)}, list(map(str, range(80))) * 12
    results = analyze_lines(tmp_path, reference, outputs, groups={"document": labels}, **BLANK)
    rows = results["ranking"]["groups"]["document"]
    assert any(row["gap_high"] < 0 for row in rows)  # what an unadjusted interval would report
    assert {row["verdict"] for row in rows} == {"typical"}


def test_resolved_options_keep_the_content_of_their_files(tmp_path):
    """A study resolves its options before training, and analyses hours later."""
    labels = write_lines(tmp_path / "labels", DOMAINS)
    terms = write_lines(tmp_path / "terms", [REFERENCE[0]])
    options = api.Options(groups={"domain": labels}, terms={"x": terms}, **BLANK).resolve("en")
    labels.unlink()
    terms.unlink()
    results = api.analyze(REFERENCE, {"a": REFERENCE}, options=options).results
    assert list(results["groups"]["domain"]) == ["legal", "news"]
    assert results["f1"]["terms"]["x"]["a"]["ref"] == len(REFERENCE[0].split())
