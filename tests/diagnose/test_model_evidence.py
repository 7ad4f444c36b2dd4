"""Bits, controls and the probabilities of names, from synthetic sidecars."""

import re

import numpy as np
import pytest
from sacrebleu import corpus_bleu

from cheatcode_fairseq import api
from cheatcode_fairseq.core.files import hash_json
from cheatcode_fairseq.core.offsets import map_spans
from cheatcode_fairseq.core.sidecar import (
    ControlSample,
    ForcedLine,
    Sidecar,
    get_sidecar_path,
    read_sidecar,
)
from cheatcode_fairseq.report.model_tables import build_controls_table
from tests.support import write_lines

# Normalising the ellipsis shifts every later offset.
REFERENCE = ["Well… we met Angela Merkel in Paris.", "The old dogs sleep in the garden."]
INCORRECT = ["Well… we met Angela Meyer in Paris.", REFERENCE[1]]
COSTS = {"cc0": {"Mer": 3, "kel": 1, "sle": 4, "</s>": 2}, "cc8f": {"Mer": 1}, "cc2v": {}}


def build_forced_line(line, costs):
    """Split `line` into subwords of at most three letters, with 0 bits unless in `costs`."""
    matches = list(re.finditer(r"\w{1,3}|\S", line))
    subwords = [*(match[0] for match in matches), "</s>"]
    return ForcedLine(
        subwords=subwords,
        spans=[*(match.span() for match in matches), (len(line), len(line))],
        bits=[costs.get(subword, 0) for subword in subwords],
        ranks=[1 + costs.get(subword, 0) for subword in subwords],
        preferred=["Mey" if subword in costs else subword for subword in subwords],
    )


@pytest.fixture
def rungs(tmp_path):
    unrelated = ["one two three four five"] * 2
    controls = {
        "cc8f": {"other_code": INCORRECT, "other_source": unrelated},
        "cc2v": {"other_code": unrelated, "other_source": REFERENCE, "length_only": INCORRECT},
    }
    files = {}
    for rung, costs in COSTS.items():
        translation = INCORRECT if rung == "cc0" else REFERENCE
        files[rung] = write_lines(tmp_path / "rungs" / f"{rung}.en", translation)
        Sidecar(
            reference=hash_json(REFERENCE),
            translation=hash_json(translation),
            lines=[build_forced_line(line, costs) for line in REFERENCE],
            controls=controls.get(rung, {}),
        ).write_beside(files[rung])
    return write_lines(tmp_path / "ref.en", REFERENCE), files


def test_bits_are_the_reduction_from_cc0_by_line_and_category(rungs):
    bits = api.analyze(*rungs).results["bits"]["fixed codes"]
    assert (bits["from"], bits["nll"]) == ("cc0", 6)
    assert bits["rungs"]["cc8f"] == {"bits": 5.5, "low": 5, "high": 6, "lines": [5, 6]}
    rows = {row["label"]: row for row in bits["categories"]}
    person = rows["PERSON"]["rungs"]["cc8f"]
    assert (rows["PERSON"]["nll"], person["bits"], person["share"]) == pytest.approx((2, 1.5, 0.75))
    assert rows["GPE"]["rungs"]["cc8f"]["bits"] == 0
    # The ends of the lines are in no word.
    assert rows["words"]["nll"] * rows["words"]["words"] == pytest.approx(8)


def test_controls_flag_a_rung_that_ignores_its_source(rungs):
    results = api.analyze(*rungs).results
    fixed, per_token = results["controls"]["cc8f"], results["controls"]["cc2v"]
    assert (fixed["ignores_source"], per_token["ignores_source"]) == (False, True)
    assert per_token["length_only"]["bleu"] == results["systems"][0]["bleu"]
    assert "no longer matters at cc2v" in " ".join(f.text for f in api.findings(results))


def test_missed_name_has_subword_probabilities_for_each_rung(rungs, tmp_path):
    analysis = api.analyze(*rungs)
    (name,) = analysis.results["names"]
    assert name["forced"]["line"] == 1
    assert name["forced"]["systems"]["cc0"] == {
        "subwords": ["Ang", "ela", "Mer", "kel"],
        "probabilities": [1, 1, 0.125, 0.5],
        "ranks": [1, 1, 4, 2],
        "preferred": ["Ang", "ela", "Mey", "Mey"],
    }
    page = api.write_report(analysis, tmp_path / "out").read_text(encoding="utf-8")
    for expected in ("Mey for Mer (rank 4)", "Bits gained: fixed codes", "Uses the source"):
        assert expected in page
    # The page's script finds its parts by id, so a section must not take one of theirs.
    ids = re.findall(r'<(?:section|form|ol|span|button|script) id="([^"]+)"', page)
    assert len(ids) == len(set(ids))
    table = (tmp_path / "out" / "tables" / "name-odds.csv").read_text(encoding="utf-8")
    assert "Angela Merkel,1,cc8f,Mer,0.5,2,Mey" in table


def test_miss_rates_include_names_without_misses(rungs, tmp_path):
    train = write_lines(tmp_path / "train.en", ["Angela Merkel spoke."] * 10)
    rates = api.analyze(*rungs, train_tgt=train).results["name_miss_rates"]
    actual = [(row["label"], row["mentions"], row["missed"]["cc0"]) for row in rates]
    assert actual == [("0", 1, 0), ("10-99", 1, 1)]
    chosen = api.analyze(*rungs, train_tgt=train, options=api.Options(frequency_cutoffs=[5]))
    assert [row["label"] for row in chosen.results["name_miss_rates"]] == ["0-4", "5+"]


def test_stale_sidecar_is_ignored_and_corrupt_sidecar_is_reported(rungs):
    write_lines(rungs[1]["cc8f"], INCORRECT)
    results = api.analyze(*rungs).results
    assert list(results["bits"]) == ["per-token codes"]
    assert "the first being that of cc8f" in results["notes"][-1]
    for text, message in (("{", "is corrupt"), ('{"format": 2}', "format 2. Upgrade")):
        write_lines(get_sidecar_path(rungs[1]["cc2v"]), [text])
        with pytest.raises(api.CheatcodeError, match=message):
            api.analyze(*rungs)


def test_map_spans_follows_replaced_characters():
    old, new = "a &quot;b&quot; … c", 'a "b" ... c'
    spans = np.array([match.span() for match in re.finditer(r"&quot;|\S", old)])
    assert [new[a:b] for a, b in map_spans(spans, old, new)] == ["a", '"', "b", '"', "...", "c"]


def test_sampled_controls_are_compared_with_the_rung_on_the_same_lines(rungs, tmp_path):
    # The rung is incorrect on line 1 only, where it equals its control.
    sidecar = read_sidecar(rungs[1]["cc0"])
    sidecar.set_control_sample(ControlSample(indices=[0], controls={"other_source": INCORRECT[:1]}))
    sidecar.write_beside(rungs[1]["cc0"])
    analysis = api.analyze(*rungs)
    sampled, complete = (analysis.results["controls"][rung] for rung in ("cc0", "cc8f"))
    expected = corpus_bleu(INCORRECT[:1], [REFERENCE[:1]]).score
    assert sampled["sample_bleu"] == sampled["other_source"]["bleu"] == pytest.approx(expected)
    assert expected < 0.9 * analysis.results["systems"][0]["bleu"]
    assert (sampled["sample_lines"], sampled["ignores_source"]) == (1, True)
    assert "sample_lines" not in complete
    assert build_controls_table(analysis.results).rows[0][1].value == sampled["sample_bleu"]
    sidecar.control_sample.indices = [2]
    assert not sidecar.belongs_to(REFERENCE, INCORRECT)
