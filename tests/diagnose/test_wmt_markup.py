from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.text import normalise_line
from cheatcode_fairseq.diagnose.inputs import read_inputs
from tests.support import write_lines

XML = """<?xml version='1.0' encoding='utf-8'?>
<dataset id="sample"><collection id="general">
<doc id="d1" origlang="de" domain="news">
  <src lang="de"><p><seg id="1">Eins</seg><seg id="2">Zwei</seg></p></src>
  <supplemental type="note"><p><seg id="1">Ignored</seg></p></supplemental>
  <ref lang="en" translator="A"><p><seg id="1">One</seg><seg id="2">R&amp;D</seg></p></ref>
  <ref lang="en" translator="B"><p><seg id="1">First</seg><seg id="2">Second</seg></p></ref>
  <hyp lang="en" system="small"><p><seg id="1">On</seg><seg id="2"/></p></hyp>
  <hyp lang="en" system="big"><p><seg id="2">Two</seg><seg id="1">One</seg></p></hyp>
</doc>
<doc id="suite" origlang="de" testsuite="idioms">
  <src lang="de"><p><seg id="1">Suite</seg></p></src>
  <hyp lang="en" system="big"><p><seg id="1">Suite</seg></p></hyp>
</doc>
<doc id="d2" origlang="en" domain="social">
  <src lang="de"><p><seg id="1">Drei</seg><seg id="2">Ohne</seg></p></src>
  <ref lang="en" translator="A"><p><seg id="1">Three
    lines</seg></p></ref>
  <hyp lang="en" system="small"><p><seg id="1">Tree</seg><seg id="2">No</seg></p></hyp>
  <hyp lang="en" system="big"><p><seg id="1">Three</seg><seg id="2">None</seg></p></hyp>
</doc>
</collection></dataset>"""
DOCUMENTS = {"a": ["AT&T said 1 < 2 &amp; <b>3</b>.", "See x?a&copy=1"], "b": ["Last"]}
SGM_LINES = ["AT&T said 1 < 2 & <b>3</b>.", "See x?a&copy=1", "Last"]


def build_sgm(tag, documents, lang="en"):
    lines = [f'<{tag} setid="sample" srclang="any" trglang="{lang}">']
    for document_id, segments in documents.items():
        lines.append(f'<DOC sysid="one" docid="{document_id}" genre="news" origlang=cs>\n<p>')
        lines += [f'<seg id="{i}">{text}</seg>' for i, text in enumerate(segments, 1)]
        lines.append("</p>\n</DOC>")
    return "\n".join([*lines, f"</{tag}>"])


def read_markup(directory, reference, hypothesis, name="x", **options):
    reference_path = write_lines(directory / "ref", [reference])
    hypothesis_path = write_lines(directory / "hyp", [hypothesis])
    return read_inputs([reference_path], [(name, hypothesis_path)], None, **options)


def test_xml_supplies_every_role_and_label(tmp_path):
    path = write_lines(tmp_path / "all.xml", [XML])
    inputs = read_inputs([path], [("all", path)], path)
    assert inputs.source == ["Eins", "Zwei", "Drei"]
    assert inputs.references == [["One", "R&D", "Three lines"], ["First", "Second", ""]]
    assert inputs.systems == {"small": ["On", "", "Tree"], "big": ["One", "Two", "Three"]}
    assert inputs.target_lang == "en"
    assert inputs.line_labels == {
        "docid": ["d1", "d1", "d2"],
        "domain": ["news", "news", "social"],
        "origlang": ["de", "de", "en"],
    }


def test_system_name_selects_declared_system(tmp_path):
    assert read_markup(tmp_path, XML, XML, "big").systems == {"big": ["One", "Two", "Three"]}


@pytest.mark.parametrize("hypothesis", ["a\nb\nc", "a\nb\nsuite\nc\nunreferenced"])
def test_plain_output_has_scored_segments_or_all_segments(tmp_path, hypothesis):
    assert read_markup(tmp_path, XML, hypothesis).systems == {"x": ["a", "b", "c"]}


def test_xml_without_roles_or_ids_is_read_in_order(tmp_path):
    content = "<dataset><doc><p>\n<seg>a</seg>\n<seg>b</seg>\n</p></doc></dataset>"
    inputs = read_markup(tmp_path, content, content)
    assert inputs.references == [inputs.systems["x"]] == [["a", "b"]]
    assert (inputs.target_lang, inputs.line_labels) == (None, {})


def test_sgm_is_aligned_by_document_id(tmp_path):
    hypothesis = build_sgm("tstset", dict(reversed(DOCUMENTS.items())))
    inputs = read_markup(tmp_path, build_sgm("refset", DOCUMENTS), hypothesis)
    assert inputs.references == [inputs.systems["x"]] == [SGM_LINES]
    assert inputs.target_lang == "en"
    assert inputs.line_labels == {
        "docid": ["a", "a", "b"],
        "domain": ["news"] * 3,
        "origlang": ["cs"] * 3,
    }


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        (build_sgm("tstset", {"a": "xy"}), "lacks 1 of the 3 .* segment 1 of document 'b'"),
        (build_sgm("tstset", DOCUMENTS).replace('id="2"', 'id="1"'), "segment 1 .* twice"),
        (build_sgm("tstset", DOCUMENTS).replace(".</seg>", "."), "line 4: <seg> has no </seg>"),
        (build_sgm("tstset", DOCUMENTS).removesuffix("</tstset>"), "truncated"),
        (build_sgm("srcset", DOCUMENTS), "no system output, only: source.*--skip-input-checks"),
        (build_sgm("tstset", DOCUMENTS, "cs"), "different target languages: en in .*cs in"),
        (XML[:400], "not well-formed WMT XML"),
    ],
    ids=["missing", "duplicate", "unclosed", "truncated", "role", "language", "malformed"],
)
def test_invalid_markup_is_rejected(tmp_path, hypothesis, message):
    with pytest.raises(CheatcodeError, match=message):
        read_markup(tmp_path, build_sgm("refset", DOCUMENTS), hypothesis)


def test_skip_checks_accepts_file_with_another_role(tmp_path):
    content = build_sgm("srcset", DOCUMENTS)
    assert read_markup(tmp_path, content, content, skip_checks=True).references == [SGM_LINES]


def test_external_entity_is_not_resolved(tmp_path):
    entity_path = write_lines(tmp_path / "entity", ["external text"])
    content = (
        f'<!DOCTYPE dataset [<!ENTITY e SYSTEM "{entity_path.as_uri()}">]>\n'
        "<dataset><doc><seg>&e;</seg></doc></dataset>"
    )
    with pytest.raises(CheatcodeError, match="undefined entity"):
        read_markup(tmp_path, content, "a")


SEGMENTS = st.lists(st.sampled_from([*"aé &<>\"'\t猫", "&amp;", "<seg>", "</seg>"])).map(
    lambda parts: "".join([*parts, "x"])
)


@given(st.lists(st.lists(SEGMENTS, min_size=1, max_size=3), min_size=1, max_size=4), st.data())
def test_markup_round_trips_in_any_document_order(tmp_path_factory, documents, data):
    escaped = {f"d{i}": list(map(escape, segments)) for i, segments in enumerate(documents)}
    reference = "".join(
        f'<doc id="{document_id}"><ref lang="en">'
        + "".join(f'<seg id="{i}">{text}</seg>' for i, text in enumerate(segments, 1))
        + "</ref></doc>"
        for document_id, segments in escaped.items()
    )
    hypothesis = build_sgm("tstset", dict(data.draw(st.permutations(list(escaped.items())))))
    inputs = read_markup(
        tmp_path_factory.mktemp("markup"), f"<dataset>{reference}</dataset>", hypothesis
    )
    expected = [normalise_line(segment) for segments in documents for segment in segments]
    assert inputs.references == [inputs.systems["x"]] == [expected]


@given(st.sampled_from([XML, build_sgm("refset", DOCUMENTS)]), st.data())
def test_corrupt_markup_gives_equal_line_counts_or_raises(tmp_path_factory, content, data):
    start = data.draw(st.integers(0, len(content)))
    corrupt = content[:start] + content[start + data.draw(st.integers(1, 200)) :]
    try:
        inputs = read_markup(tmp_path_factory.mktemp("corrupt"), corrupt, content)
    except CheatcodeError:
        return
    columns = [*inputs.references, *inputs.systems.values(), *inputs.line_labels.values()]
    assert len(set(map(len, columns))) == 1
