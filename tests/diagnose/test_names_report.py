from cheatcode_fairseq.report.name_variants import build_name_variants_table
from tests.diagnose.support import analyze_lines


def test_variants_table_counts_each_variant_over_systems(tmp_path):
    source, reference = ["Sie flogen nach Bayern."], ["They flew to Bavaria."]
    hyps = {"a": ["They flew to Bayern."], "b": ["They went to Bayern."], "c": reference}
    results = analyze_lines(tmp_path, reference, hyps, source)
    (row,) = build_name_variants_table(results).rows
    assert [cell.value for cell in row] == ["Bavaria", "Bayern", "reference", 2]
    assert row[0].link == {"system": "a", "line": 1}
    del results["variant_names"]  # as in results that an earlier version stored
    assert build_name_variants_table(results).rows == []
