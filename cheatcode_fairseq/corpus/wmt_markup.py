"""Parsers for WMT's test-set formats: XML (2021 and later) and SGM, with its mteval XML form."""

import html
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.text import normalise_line

Role = Literal["src", "ref", "hyp"]
XML_ROLES: dict[str, Role] = {"src": "src", "ref": "ref", "hyp": "hyp"}
SGM_ROLES: dict[str, Role] = {"srcset": "src", "refset": "ref", "tstset": "hyp"}
AUTHOR_ATTRIBUTES = ("translator", "system", "refid", "sysid")
LABEL_ATTRIBUTES = {
    "docid": ("docid", "id"),
    "domain": ("domain", "genre"),
    "origlang": ("origlang",),
}
LANGUAGE_CODE = re.compile(r"(?!any$)[A-Za-z]{2,3}(?:[-_]\w+)*")

SGM_TAG = re.compile(
    r"""<(srcset|refset|tstset|doc|seg)((?:\s(?:[^<>"]|"[^"\n]*")*+)?)/?>""", re.IGNORECASE
)
SGM_ATTRIBUTE = re.compile(r"""\b(\w++)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s/]+))""")
SGM_SEGMENT_END = re.compile(r"</seg\s*>", re.IGNORECASE)
SGM_SEGMENT_START = re.compile(r"\n\s*+<seg\s", re.IGNORECASE)
# Only complete references: `html.unescape` alone would also rewrite the "&copy=1" of a URL.
CHARACTER_REFERENCE = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d{1,7}|#x[\da-fA-F]{1,6});")


class SegmentKey(NamedTuple):
    """A segment's document ID and segment ID. A missing ID is replaced by `#` and an ordinal."""

    document_id: str
    segment_id: str

    def __str__(self) -> str:
        return f"segment {self.segment_id} of document {self.document_id!r}"


class Element(NamedTuple):
    """A start tag, with the content of the element if it is a `seg`."""

    tag: str
    attributes: Mapping[str, str]
    text: str


@dataclass
class Version:
    """The source, one translator's reference or one system's output.

    `role` is None if the markup does not declare it.
    """

    role: Role | None
    author: str
    lang: str | None
    segments: dict[SegmentKey, str] = field(default_factory=dict)


@dataclass
class MarkupFile:
    """The contents of a WMT file.

    Attributes:
        versions: The texts, in order of first occurrence.
        labels: For each segment in file order, its document's values of `LABEL_ATTRIBUTES`.
        test_suite_keys: The segments of documents that have a `testsuite` attribute.
    """

    versions: list[Version] = field(default_factory=list)
    labels: dict[SegmentKey, dict[str, str]] = field(default_factory=dict)
    test_suite_keys: set[SegmentKey] = field(default_factory=set)

    @property
    def has_document_ids(self) -> bool:
        return all(labels["docid"] for labels in self.labels.values())

    def list_scored_keys(self) -> list[SegmentKey]:
        """Return the keys outside test suites that have a reference, if the file has any.

        sacreBLEU extracts the same segments from WMT XML.
        """
        keys = [key for key in self.labels if key not in self.test_suite_keys]
        references = [version.segments for version in self.versions if version.role == "ref"]
        if not references or len(references) == len(self.versions):
            return keys
        return [key for key in keys if any(segments.get(key) for segments in references)]


def parse_wmt_xml(path: Path, text: str) -> MarkupFile:
    """Parse `text`, the content of `path`. ElementTree never resolves an external entity."""
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise CheatcodeError(f"{path} is not well-formed WMT XML: {error}.") from None
    elements = (
        Element(node.tag, node.attrib, "".join(node.itertext()) if node.tag == "seg" else "")
        for node in root.iter()
    )
    return _collect_segments(path, elements)


def parse_wmt_sgm(path: Path, text: str) -> MarkupFile:
    """Parse `text`, the content of `path`. A segment may contain an unescaped `&` or `<`."""
    return _collect_segments(path, _scan_sgm(path, text))


def _scan_sgm(path: Path, text: str) -> Iterator[Element]:
    position, set_tag = 0, None
    while match := SGM_TAG.search(text, position):
        tag, position, content = match[1].lower(), match.end(), ""
        if tag in SGM_ROLES:
            set_tag = tag
        elif tag == "seg" and not match[0].endswith("/>"):
            end = SGM_SEGMENT_END.search(text, position)
            if not end or SGM_SEGMENT_START.search(text, position, end.start()):
                line_number = text.count("\n", 0, position) + 1
                raise CheatcodeError(f"{path}, line {line_number}: <seg> has no </seg>.")
            content, position = text[position : end.start()], end.end()
        attributes = {
            name.lower(): _unescape_text("".join(values))
            for name, *values in SGM_ATTRIBUTE.findall(match[2])
        }
        yield Element(tag, attributes, _unescape_text(content))
    if set_tag and f"</{set_tag}" not in text[position:].lower():
        raise CheatcodeError(f"{path} is truncated: <{set_tag}> has no </{set_tag}>.")


def _unescape_text(text: str) -> str:
    return CHARACTER_REFERENCE.sub(lambda match: html.unescape(match[0]), text)


def _get_attribute(attributes: Mapping[str, str], names: Iterable[str]) -> str:
    """Return the first non-empty value among `names`, normalised, or an empty string."""
    return normalise_line(next(filter(None, map(attributes.get, names)), ""))


def _collect_segments(path: Path, elements: Iterable[Element]) -> MarkupFile:
    """Group the segments by version. SGM nests documents in versions, and XML the reverse."""
    markup = MarkupFile()
    versions: dict[tuple[Role | None, str, str], Version] = {}
    role: Role | None = None
    document: Mapping[str, str] = {}
    labels = dict.fromkeys(LABEL_ATTRIBUTES, "")
    author = lang = ""
    document_count = segment_count = 0
    is_supplemental = False
    for tag, attributes, text in elements:
        if tag in XML_ROLES or tag in SGM_ROLES:
            role, segment_count, is_supplemental = (XML_ROLES | SGM_ROLES)[tag], 0, False
            author = _get_attribute(attributes, AUTHOR_ATTRIBUTES)
            lang = _get_attribute(attributes, ("lang", "srclang" if role == "src" else "trglang"))
        elif tag == "doc":
            document, document_count, segment_count = attributes, document_count + 1, 0
            labels = {
                label: _get_attribute(document, names) for label, names in LABEL_ATTRIBUTES.items()
            }
        elif tag == "supplemental":
            is_supplemental = True
        elif tag == "seg" and not is_supplemental:
            segment_count += 1
            key = SegmentKey(
                labels["docid"] or f"#{document_count}",
                attributes.get("id", "").strip() or f"#{segment_count}",
            )
            name = author or _get_attribute(document, AUTHOR_ATTRIBUTES)
            version = versions.setdefault(
                (role, name, lang),
                Version(role, name, lang if LANGUAGE_CODE.fullmatch(lang) else None),
            )
            if key in version.segments:
                raise CheatcodeError(f"{path} contains {key} twice.")
            version.segments[key] = normalise_line(text)
            markup.labels.setdefault(key, labels)
            if "testsuite" in document:
                markup.test_suite_keys.add(key)
    if not versions:
        raise CheatcodeError(f"{path} has no <seg> element.")
    markup.versions = list(versions.values())
    return markup
