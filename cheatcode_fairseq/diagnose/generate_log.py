"""Extraction of the translations from the output of `fairseq-generate`."""

import re
from collections.abc import Sequence
from pathlib import Path

from cheatcode_fairseq.core.errors import CheatcodeError

HYPOTHESIS_LINE = re.compile(r"([HD])-(\d+)\t\S+(?:\t(.*))?", re.DOTALL)
SOURCE_LINE = re.compile(r"S-(\d+)\t")


def parse_generate_log(path: Path, lines: Sequence[str]) -> list[str] | None:
    """Return the best hypothesis for each id, in id order, or None if `lines` are not a log."""
    hypotheses_by_prefix: dict[str, dict[int, str]] = {"H": {}, "D": {}}
    source_ids: set[int] = set()
    for line in lines:
        if match := HYPOTHESIS_LINE.match(line):
            hypotheses_by_prefix[match[1]].setdefault(int(match[2]), match[3] or "")
        elif match := SOURCE_LINE.match(line):
            if int(match[1]) in source_ids:
                raise CheatcodeError(
                    f"{path} contains source id {match[1]} twice. Pass the log of a single "
                    "fairseq-generate run."
                )
            source_ids.add(int(match[1]))
    hypotheses = hypotheses_by_prefix["D"] or hypotheses_by_prefix["H"]  # D- is detokenised
    if not hypotheses:
        return None
    sentence_ids = range(len(hypotheses))
    missing_id = next((i for i in sentence_ids if i not in hypotheses), None)
    if missing_id is not None:
        raise CheatcodeError(
            f"{path} is a fairseq-generate log with no translation for id {missing_id} (line "
            f"{missing_id + 1}). The run skipped an over-long line, decoded one shard, or was "
            "interrupted."
        )
    return [hypotheses[i] for i in sentence_ids]
