"""`results.json`: its type, its format version and its loader."""

import json
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import StrPath
from cheatcode_fairseq.core.formats import check_format_version
from cheatcode_fairseq.core.result_sections import (
    ComparisonSection,
    F1Tables,
    GroupTables,
    HardnessSection,
    LadderBits,
    LadderEntry,
    MatchedPair,
    MissedName,
    NameMissRate,
    ParaphraseSection,
    RankingSection,
    RoundTripSection,
    RungControls,
    Settings,
    StudySection,
    SuspectsSection,
    SystemDifferences,
    SystemScores,
    TerminologySection,
    TextSection,
    WordsSection,
)

RESULTS_FORMAT = 1


class Results(TypedDict):
    """The content of an analysis's `results.json`, as a plain dictionary."""

    format: int
    settings: Settings
    notes: list[str]
    systems: list[SystemScores]
    reference_machine_like: float | None
    ladders: list[LadderEntry]
    f1: F1Tables
    hardness: HardnessSection
    matched_pairs: list[MatchedPair]
    bits: dict[str, LadderBits]
    controls: dict[str, RungControls]
    suspects: SuspectsSection
    names: list[MissedName]
    rare_names: list[MissedName]
    variant_names: NotRequired[list[MissedName]]  # names with variants and no miss
    name_miss_rates: list[NameMissRate]
    words: WordsSection
    groups: NotRequired[GroupTables]
    ranking: NotRequired[RankingSection]
    paraphrase: NotRequired[ParaphraseSection]
    terminology: NotRequired[dict[str, TerminologySection]]
    differences: NotRequired[list[SystemDifferences]]
    text: NotRequired[TextSection]
    comparison: NotRequired[ComparisonSection]
    round_trip: NotRequired[RoundTripSection]
    study: NotRequired[StudySection]


def load_results(path: StrPath) -> Results:
    """Load the results of a finished analysis or study.

    Args:
        path: A `results.json`, or the output directory that contains it.

    Returns:
        The parsed results.

    Raises:
        CheatcodeError: If the file is unreadable, is not an analysis, or has a newer format.
    """
    required_keys = ["systems", "f1"]
    results = read_results(path, "a cheatcode analysis", "format", RESULTS_FORMAT, required_keys)
    return cast(Results, results)


def read_results(
    path: StrPath,
    description: str,
    version_key: str,
    supported_version: int,
    required_keys: list[str],
) -> dict[str, Any]:
    """Read a results file of any kind, and check its version and its `required_keys`."""
    results_path = Path(path, "results.json") if Path(path).is_dir() else Path(path)
    try:
        results = json.loads(results_path.read_bytes())
        check_format_version(results_path, "results", results[version_key], supported_version)
        _ = [results[key] for key in required_keys]
    except OSError as error:
        raise CheatcodeError(f"Cannot read {results_path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError):
        raise CheatcodeError(f"{results_path} is not the result of {description}.") from None
    return results
