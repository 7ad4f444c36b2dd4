"""Identification of the file formats that are mistaken for one sentence per line."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

WMT_XML, WMT_SGM = "WMT XML", "WMT SGM"
COMPRESSION_SIGNATURES = {
    ("gzip", ".gz"): re.compile(rb"\x1f\x8b"),
    ("xz", ".xz"): re.compile(rb"\xfd7zXZ\0"),
    ("bzip2", ".bz2"): re.compile(rb"BZh[1-9]1AY&SY"),
    ("zstd", ".zst"): re.compile(rb"\x28\xb5\x2f\xfd"),
}
BINARY_SIGNATURES = {
    "a zip archive": re.compile(rb"PK\x03\x04"),
    "a tar archive": re.compile(rb".{257}ustar[\0 ]", re.DOTALL),
    "a 7z archive": re.compile(rb"7z\xbc\xaf"),
    "a PDF document": re.compile(rb"%PDF-\d\.\d\s*[\r\n]"),
    "an RTF document": re.compile(rb"\{\\rtf1"),
    "a Word or Excel document": re.compile(rb"\xd0\xcf\x11\xe0"),
    "a Parquet table": re.compile(rb"PAR1\x15"),
}
ZIP_FORMATS = {".docx": "a Word document (docx)", ".xlsx": "an Excel workbook (xlsx)"}

# Format name -> the pattern of a line, and the fraction of lines that must match it.
LINE_PATTERNS = {
    "JSON Lines (JSONL)": (re.compile(r"""\[?\{ ?["'][^"']+["'] ?:.*[}\]],?$|\[".*"\]$"""), 0.8),
    "a Marian or Moses n-best list": (re.compile(r"\d+ \|\|\| "), 0.8),
    "a table with ||| separators": (re.compile(r".* \|\|\| "), 0.8),
    "CoNLL-U": (re.compile(r"[\d.-]+(?:\t[^\t]+){9}$"), 0.4),
    "a fairseq-generate log": (re.compile(r"[STHDP]-\d+\t"), 0.4),
    "a subtitle file (SRT or WebVTT)": (re.compile(r"[\d:.,]{9,} --> [\d:.,]{9,}"), 0.2),
}
JSON_START = re.compile(r"""(?:\[\s*\{|\{)\s*"[^"]+"\s*:|\[\n\s*["\[]|\[".*",\n""")
XML_ROOT = re.compile(r"(?:<\?.*?\?>\s*|<!--.*?-->\s*|<![^>]*>\s*|\]>\s*)*+<([\w:-]+)", re.DOTALL)
XML_FORMATS = {"tmx": "TMX", "xliff": "XLIFF", "html": "HTML"}
SGM_ROOTS = {"mteval", "srcset", "refset", "tstset"}
TABLE_DELIMITERS = {"\t": "TSV", ",": "CSV", ";": "CSV"}
MIN_TABLE_ROWS, MIN_TABLE_FRACTION = 3, 0.9
MAX_WORD_LENGTH, MAX_REPEATED_FIELDS = 12, 3


def describe_binary_format(path: Path, head: bytes) -> str | None:
    """Return an error message if `head`, the first line of `path`, has a binary signature."""
    for (name, suffix), signature in COMPRESSION_SIGNATURES.items():
        if signature.match(head):
            return (
                f"{path} contains {name} data. Decompress it, or pass it as a file whose name "
                f"ends in {suffix}."
            )
    for name, signature in BINARY_SIGNATURES.items():
        if signature.match(head):
            return (
                f"{path} is {ZIP_FORMATS.get(path.suffix.lower(), name)}, not plain text. "
                "Extract the text as UTF-8, one sentence per line."
            )
    return None


def detect_text_format(path: Path, raw_lines: Sequence[str]) -> str | None:
    """Return the name of the structured format of `raw_lines`, or None for plain text.

    `raw_lines` are the first lines of `path`. A format must account for most of them, so that a
    sentence that quotes markup is still plain text.
    """
    lines = [line for line in map(str.strip, raw_lines) if line]
    if not lines:
        return None
    if markup_format := _detect_markup_format(lines):
        return markup_format
    for name, (pattern, min_fraction) in LINE_PATTERNS.items():
        if sum(bool(pattern.match(line)) for line in lines) >= min_fraction * len(lines):
            return "JSON" if "JSON" in name and len(lines) == 1 else name
    if JSON_START.match("\n".join(lines[:3])) and _is_mostly_prefixed(lines, '"[]{}'):
        return "JSON"
    return _detect_table_format(path, lines)


def _is_mostly_prefixed(lines: Sequence[str], first_characters: str) -> bool:
    return 2 * sum(line[0] in first_characters for line in lines) > len(lines)


def _detect_markup_format(lines: Sequence[str]) -> str | None:
    if lines[0][0] != "<" or not (match := XML_ROOT.match(text := "\n".join(lines))):
        return None
    root = match[1].lower()
    has_segments = "</seg>" in text.lower()
    if not _is_mostly_prefixed(lines, "<") and not (has_segments and lines[0][-1] == ">"):
        return None
    if root == "dataset":
        return WMT_XML
    if root in SGM_ROOTS or (
        root in ("doc", "seg") and has_segments and _is_mostly_prefixed(lines, "<")
    ):
        return WMT_SGM
    return XML_FORMATS.get(root, "XML" if text.startswith("<?xml") else None)


def _detect_table_format(path: Path, lines: Sequence[str]) -> str | None:
    for delimiter, name in TABLE_DELIMITERS.items():
        has_suffix = f".{name.lower()}" in (suffix.lower() for suffix in path.suffixes)
        if len(lines) < MIN_TABLE_ROWS and not has_suffix:
            continue
        counts = Counter(_count_columns(line, delimiter) for line in lines)
        column_count, row_count = counts.most_common(1)[0]
        if column_count > 1 and row_count >= MIN_TABLE_FRACTION * len(lines):
            return f"a {name} table with {column_count} columns"
    return "a CSV table with 1 column" if _has_csv_quoting(lines) else None


def _count_columns(line: str, delimiter: str) -> int:
    """Return the number of fields in `line`, or 1 if `delimiter` is used as in a sentence."""
    line = re.sub(r"&#?\w+;", "&", line) if "&" in line else line  # not a semicolon delimiter
    if delimiter not in line:
        return 1
    if delimiter == "\t":
        fields = line.split("\t")
        is_word_separator = all(
            " " not in field and len(field) <= MAX_WORD_LENGTH and not field.isdigit()
            for field in fields
        )
        return 1 if is_word_separator else len(fields)
    try:
        fields = next(csv.reader([line], delimiter=delimiter, strict=True))
    except csv.Error:
        return 1
    is_punctuation = any(field.startswith(" ") for field in fields) or not re.search(
        rf"^\d+{delimiter}|[ -/:-~]{delimiter}|{delimiter}[!-/:-~]", line
    )
    is_repetition = len(fields) > MAX_REPEATED_FIELDS * len(set(fields))  # a degenerate output
    return 1 if is_punctuation or is_repetition else len(fields)


def _has_csv_quoting(lines: Sequence[str]) -> bool:
    """Return whether exactly the lines with a comma or a quotation mark are quoted."""
    quoted_lines = [line for line in lines if '"' in line or "," in line]
    return len(quoted_lines) >= MIN_TABLE_ROWS and all(
        re.fullmatch(r'"(?=.*[,"].)(?:[^"]|"")*+"', line) for line in quoted_lines
    )
