import bz2
import gzip
import io
import json
import lzma
import tarfile
import unicodedata
import zipfile

import pytest
from compression import zstd
from hypothesis import given
from hypothesis import strategies as st

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.text import MAX_LINE_BYTES, normalise_line, read_sentences

LINES = ["Jürgen flew to A Coruña.", "", "It cost ½ of 50% …"]
TEXT = "\n".join(LINES) + "\n"
SPACES = " \t\u00a0\u2003\u202f\u3000\u2028\u0085\x0b\x0c\r"


def write_and_read(tmp_path, content, name="text"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_sentences(tmp_path / name)


def build_zip():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("text", TEXT)
    return buffer.getvalue()


def build_tar():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("text"))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bom", "\ufeff" + TEXT),
        ("crlf", TEXT.replace("\n", "\r\n")),
        ("no-final-newline", TEXT[:-1]),
        ("blank-lines-after", TEXT + "\n \r\n\n"),
        ("decomposed", unicodedata.normalize("NFD", TEXT)),
        ("joined-files", TEXT.replace("\n", "\n\ufeff")),
        *((f"space-{ord(s):x}", TEXT.replace(" ", s + s).replace("\n", s + "\n")) for s in SPACES),
        ("text.gz", gzip.compress(TEXT.encode())),
        ("text.xz", lzma.compress(TEXT.encode())),
        ("text.bz2", bz2.compress(TEXT.encode())),
        ("text.zst", zstd.compress(TEXT.encode())),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_encoding_variants_give_normalised_lines(tmp_path, name, content):
    assert write_and_read(tmp_path, content, name) == LINES


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("latin", "ok\nCoruña\n".encode("latin-1"), "latin, line 2: not UTF-8"),
        ("wide", TEXT.encode("utf-16"), "wide, line 1: not UTF-8"),
        ("no-bom", "plain\n".encode("utf-16-le"), "not UTF-8"),
        ("mac", "one\rtwo\r", "carriage return"),
        ("blank", "\n \n", "has no text"),
        ("cut.gz", gzip.compress(TEXT.encode())[:30], "Cannot read .*cut.gz"),
        ("not.xz", TEXT, "Cannot read .*not.xz"),
        ("cut.bz2", bz2.compress(TEXT.encode())[:30], "Cannot read .*cut.bz2"),
        ("cut.zst", zstd.compress(TEXT.encode())[:30], "Cannot read .*cut.zst"),
        ("not.zst", TEXT, "Cannot read .*not.zst"),
        ("gzip", gzip.compress(TEXT.encode()), r"gzip data.*\.gz"),
        ("xz", lzma.compress(TEXT.encode()), r"xz data.*\.xz"),
        ("bzip2", bz2.compress(TEXT.encode()), r"bzip2 data.*\.bz2"),
        ("zstd", zstd.compress(TEXT.encode()), r"zstd data.*\.zst"),
        ("a.zip", build_zip(), "a zip archive"),
        ("a.docx", build_zip(), "a Word document"),
        ("a.xlsx", build_zip(), "an Excel workbook"),
        ("a.tar.gz", gzip.compress(build_tar()), "a tar archive"),
        ("a.pdf", b"%PDF-1.7\n%\xe2\xe3\n", "a PDF document"),
        ("long", "a" * (MAX_LINE_BYTES + 1), "line 1: longer than the limit"),
        ("spm", "▁The ▁cat s\n", "still in subwords"),
        ("bpe", "The c@@ at sat\n", "still in subwords"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 9 else "",
)
def test_invalid_file_error_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(CheatcodeError, match=message):
        write_and_read(tmp_path, content, name)


def test_isolated_subword_mark_is_accepted(tmp_path):
    assert len(write_and_read(tmp_path, "plain\n" * 20 + "mail me@@ home\n")) == 21


@given(st.lists(st.text("ab\u0308é\u200b" + SPACES).map(lambda line: line + "x"), min_size=1))
def test_only_line_feed_terminates_line(tmp_path_factory, lines):
    actual = write_and_read(tmp_path_factory.mktemp("lines"), "\n".join(lines) + "\n")
    assert len(actual) == len(lines)
    assert [normalise_line(line) for line in actual] == actual


@given(
    st.lists(st.sampled_from([b"a", b" ", b"\n", b"\r", b"\0", b"\xc3", b"\xa9", b"\xef\xbb\xbf"]))
)
def test_arbitrary_bytes_preserve_line_indices_or_raise(tmp_path_factory, parts):
    content = b"".join(parts)
    try:
        actual = write_and_read(tmp_path_factory.mktemp("bytes"), content)
    except CheatcodeError:
        return
    lines = [" ".join(line.replace("\ufeff", "").split()) for line in content.decode().split("\n")]
    assert actual == lines[: len(actual)]
    assert not any(lines[len(actual) :])


@pytest.mark.parametrize(
    ("template", "format_name"),
    [
        ('{{"id": {i}, "mt": "It is line {i}."}}', "JSONL"),
        ("[{{'translation_text': 'It is line {i}.'}}]", "JSONL"),
        ("{i} ||| It is line {i}. ||| F0= -4.2 ||| -0.4", "n-best list"),
        ("Zeile {i}. ||| It is line {i}.", r"\|\|\| separators"),
        ("Zeile {i}.\tIt is line {i}.", "TSV table with 2 columns"),
        ("-0.{i}\tIt is line {i}.", "TSV table with 2 columns"),
        ('{i},"Well, it is line {i}."', "CSV table with 2 columns"),
        ("Zeile {i}.;Well, it is line {i}.;0.5", "CSV table with 3 columns"),
        ('"Well, it is line {i}."\nIt is.', "CSV table with 1 column"),
        ("# text = It\n1\tIt\tit\tPRON\t_\t_\t0\troot\t_\t_\n", "CoNLL-U"),
        ("{i}\n00:00:0{i},000 --> 00:00:0{i},900\nIt is line {i}.\n", "SRT"),
        ('<seg id="{i}">It is line {i}.</seg>', "WMT SGM"),
        ("S-{i}\tZeile\nH-{i}\t-0.5\tline", "fairseq-generate log"),
    ],
)
def test_line_oriented_format_is_named(tmp_path, template, format_name):
    with pytest.raises(CheatcodeError, match=f"{format_name}.*not plain text"):
        write_and_read(tmp_path, "\n".join(template.format(i=i) for i in range(5)))


@pytest.mark.parametrize(
    ("content", "format_name"),
    [
        (json.dumps(LINES), "JSON"),
        (json.dumps(LINES, indent=1), "JSON"),
        (json.dumps([{"mt": line} for line in LINES], indent=1), "JSON"),
        (json.dumps({"mt": LINES}, indent=1), "JSON"),
        ('<?xml version="1.0"?>\n<!DOCTYPE tmx>\n<tmx>\n<tu><seg>A</seg></tu>\n</tmx>', "TMX"),
        ('<xliff version="1.2">\n<target>A</target>\n</xliff>', "XLIFF"),
        ('<?xml version="1.0"?>\n<corpus>\n<s>A</s>\n</corpus>', "XML"),
        ("<dataset><doc><p>\n<seg>A</seg>\n</p></doc></dataset>", "WMT XML"),
    ],
)
def test_document_format_is_named(tmp_path, content, format_name):
    with pytest.raises(CheatcodeError, match=f"is {format_name}, not plain text"):
        write_and_read(tmp_path, content)


@pytest.mark.parametrize(
    "lines",
    [
        ['<seg id="1">hi</seg> is how WMT writes it', "Who knew?", "Not me."],
        ["<?xml broke my build again", "Who knew?", "Not me."],
        ['{"ok": true} is all the API returns', "Who knew?", "Not me."],
        ["<b>Save</b> the file.", "<b>Close</b> it.", '<g id="1">Done.</g>'],
        ["[music]", "[applause]", "{name} has joined."],
        ["He paid 1,000 euros.", "She paid 2,500 euros.", "We paid 3,750 euros."],
        ["Yes, it is.", "No, it is not.", "Well, perhaps."],
        ["好的,我们走吧。", "不,我不去。", "是的,他来了。"],
        ['"Yes."', '"No."', '"Perhaps."'],
        ["Ġanni mar il-Ġermanja.", "Ġie f'Ġunju.", "Ġużeppi u Ġorġ."],
        ["love it ##blessed", "so tired@@ really", "good night", "see you"],
    ],
)
def test_text_that_resembles_a_format_is_accepted(tmp_path, lines):
    assert write_and_read(tmp_path, "\n".join(lines)) == lines
