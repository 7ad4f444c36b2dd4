"""Reading of one test file, in plain text, WMT markup or as a log, in the reference's order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.file_formats import WMT_SGM, WMT_XML, detect_text_format
from cheatcode_fairseq.core.text import (
    MAX_LINE_CHARACTERS,
    SAMPLE_LINE_COUNT,
    InputCheckError,
    normalise_line,
    read_raw_lines,
    reject_text_format,
)
from cheatcode_fairseq.corpus.wmt_markup import (
    MarkupFile,
    Role,
    SegmentKey,
    Version,
    parse_wmt_sgm,
    parse_wmt_xml,
)
from cheatcode_fairseq.diagnose.generate_log import parse_generate_log
from cheatcode_fairseq.diagnose.memory_text import MemoryText, TextSource

MAX_TEST_LINES = 100_000
MARKUP_PARSERS = {WMT_XML: parse_wmt_xml, WMT_SGM: parse_wmt_sgm}
ROLE_NAMES: dict[Role | None, str] = {"src": "source", "ref": "reference", "hyp": "system output"}


@dataclass(frozen=True)
class FileText:
    """One text of a file.

    Attributes:
        label: The path, followed by `author` if the file has several texts in this role.
        lines: The normalised lines, with any trailing blank lines.
        author: The translator or system that WMT markup declares.
        lang: The language that WMT markup declares.
    """

    label: str
    lines: list[str]
    author: str = ""
    lang: str | None = None


class InputFileReader:
    """Reads the files of one analysis, opening each path once.

    If `first_reference` is WMT markup, it selects and orders the segments of all files.
    """

    def __init__(self, first_reference: TextSource, *, skip_checks: bool = False) -> None:
        self._skip_checks = skip_checks
        self._contents: dict[TextSource, MarkupFile | list[str]] = {}
        content = self._load_file(first_reference, "ref")
        self._markup = content if isinstance(content, MarkupFile) else None
        self._keys = self._markup.list_scored_keys() if self._markup else []

    def read_texts(self, path: TextSource, role: Role) -> list[FileText]:
        """Return the texts that `path` has in `role`. Only WMT markup can have several."""
        content = self._load_file(path, role)
        if isinstance(content, MarkupFile):
            versions = self._select_versions(path, content, role)
            texts = [
                FileText(
                    f"{path} ({version.author})" if len(versions) > 1 else str(path),
                    self._extract_lines(path, content, version, role),
                    version.author,
                    version.lang,
                )
                for version in versions
            ]
            # A translator or system may occur in test suites only.
            texts = [text for text in texts if any(text.lines)] or texts[:1]
        else:
            texts = [FileText(str(path), self._drop_unscored_lines(content))]
        for text in texts:
            _check_limits(text)
            if role != "hyp" and not any(text.lines):
                raise CheatcodeError(f"{path} has no text.")
        return texts

    def get_line_labels(self, path: TextSource) -> dict[str, list[str]]:
        """Return each label that the documents of `path`, already read, declare, line by line."""
        content = self._contents[path]
        if not isinstance(content, MarkupFile):
            return {}
        rows = [content.labels.get(key, {}) for key in self._list_keys(content)]
        columns = {name: [row.get(name, "") for row in rows] for name in rows[0]}
        return {name: values for name, values in columns.items() if any(values)}

    def _load_file(self, path: TextSource, role: Role) -> MarkupFile | list[str]:
        if path not in self._contents:
            self._contents[path] = self._parse_file(path, role)
        return self._contents[path]

    def _parse_file(self, path: TextSource, role: Role) -> MarkupFile | list[str]:
        if isinstance(path, MemoryText):
            return path.lines
        raw_lines = read_raw_lines(path)
        sample = list(islice(raw_lines, SAMPLE_LINE_COUNT))
        format_name = detect_text_format(path, sample)
        if format_name in MARKUP_PARSERS:
            return MARKUP_PARSERS[format_name](path, "".join(chain(sample, raw_lines)))
        lines: Iterable[str] = chain(sample, raw_lines)
        if role == "hyp":
            lines = list(lines)
            if translations := parse_generate_log(path, lines):
                lines, format_name = translations, None
        if not self._skip_checks:
            reject_text_format(path, format_name)
        # A training corpus passed by mistake is not read whole.
        return list(map(normalise_line, islice(lines, 2 * MAX_TEST_LINES)))

    def _select_versions(
        self, path: TextSource, markup: MarkupFile, role: Role
    ) -> Sequence[Version]:
        if versions := [version for version in markup.versions if version.role in (role, None)]:
            return versions
        roles = list(dict.fromkeys(ROLE_NAMES[version.role] for version in markup.versions))
        message = f"{path} contains no {ROLE_NAMES[role]}, only: {', '.join(roles)}."
        if len(roles) > 1:
            raise CheatcodeError(message)
        if not self._skip_checks:
            raise InputCheckError(message)
        return markup.versions

    def _is_aligned_by_id(self, markup: MarkupFile) -> bool:
        return bool(self._markup and self._markup.has_document_ids and markup.has_document_ids)

    def _list_keys(self, markup: MarkupFile) -> list[SegmentKey]:
        return self._keys if self._is_aligned_by_id(markup) else markup.list_scored_keys()

    def _extract_lines(
        self, path: TextSource, markup: MarkupFile, version: Version, role: Role
    ) -> list[str]:
        keys = self._list_keys(markup)
        missing_keys = [key for key in keys if key not in version.segments]
        is_partial_reference = role == "ref" and (
            len(missing_keys) < len(keys) or markup is self._markup
        )
        if missing_keys and not is_partial_reference:
            owner = f" of {version.author}" if version.author else ""
            raise CheatcodeError(
                f"{path}: the {ROLE_NAMES[role]}{owner} lacks {len(missing_keys):,} of the "
                f"{len(keys):,} segments of the test set, first {missing_keys[0]}."
            )
        return [version.segments.get(key, "") for key in keys]

    def _drop_unscored_lines(self, lines: list[str]) -> list[str]:
        """Select the scored lines from a plain file with a line for every segment of the markup."""
        all_keys = self._markup.labels if self._markup else {}
        if not len(self._keys) < count_lines_with_text(lines) <= len(all_keys) <= len(lines):
            return lines
        lines_by_key = dict(zip(all_keys, lines, strict=False))
        return [lines_by_key[key] for key in self._keys]


def count_lines_with_text(lines: Sequence[str]) -> int:
    """Return the number of `lines` up to the last one that is not blank."""
    return next((count for count in range(len(lines), 0, -1) if lines[count - 1]), 0)


def _check_limits(text: FileText) -> None:
    if count_lines_with_text(text.lines) > MAX_TEST_LINES:
        raise CheatcodeError(f"{text.label} exceeds the limit of {MAX_TEST_LINES:,} test lines.")
    for line_number, line in enumerate(text.lines, 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise CheatcodeError(
                f"{text.label}, line {line_number}: {len(line):,} characters exceed the limit of "
                f"{MAX_LINE_CHARACTERS:,}."
            )
