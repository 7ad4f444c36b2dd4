import pytest
import sacrebleu
from compare_mt.ngram_utils import compare_ngrams

from tests.diagnose.support import analyze_lines, corrupt_lines, generate_lines

BLANK = {"spacy_model": "blank:en"}


def test_ngram_matches_equal_compare_mt_and_a_planted_phrase_ranks_first(tmp_path):
    lines = generate_lines(40)
    reference = [f"{line} due process" for line in lines]
    first = corrupt_lines(lines, 0.3, seed=1)
    second = [f"{line} due process due process" for line in corrupt_lines(lines, 0.3, seed=2)]
    results = analyze_lines(tmp_path, reference, {"a": first, "b": second}, **BLANK)
    (pair,) = results["differences"]
    assert (pair["ngrams"][0]["ngram"], pair["ngrams"][0]["matches"]) == ("due process", [0, 40])
    assert "process" not in [row["ngram"] for row in pair["ngrams"]]
    assert len(pair["ngrams"]) == 20
    for index, output in enumerate((first, second)):
        _, matches, _, _ = compare_ngrams(*([x.split() for x in t] for t in (reference, output)))
        for row in pair["ngrams"]:
            assert row["matches"][index] == matches[tuple(row["ngram"].split())]
    bleu = sacrebleu.corpus_bleu(second, [reference])
    assert results["systems"][1]["length_ratio"] == pytest.approx(bleu.ratio)


def test_sentences_are_ranked_by_chrf_difference_in_each_direction(tmp_path):
    reference = generate_lines(4)
    first = [reference[0], "xxx", reference[2][:20], reference[3]]
    second = [*reference[:3], "xxx"]
    results = analyze_lines(tmp_path, reference, {"a": first, "b": second}, **BLANK)
    rows = results["differences"][0]["sentences"]
    assert [row["line"] for row in rows] == [2, 3, 4]
    expected = sacrebleu.sentence_chrf(first[2], [reference[2]]).score
    assert rows[1]["chrf"] == pytest.approx([expected, 100])
