"""Resolves `--test` to local files, or to a test set that sacreBLEU downloads."""

from pathlib import Path

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.corpus.parallel_text import ParallelText


def find_test_set(prefix: Path, langs: tuple[str, str], skip_checks: bool) -> ParallelText:
    """Return the files `prefix.LANG` or, if there are none, the sacreBLEU test set `prefix`."""
    from sacrebleu.dataset import DATASETS
    from sacrebleu.utils import get_reference_files, get_source_file

    name, direction = prefix.as_posix(), "-".join(langs)
    has_local_files = any(any(prefix.parent.glob(f"{prefix.name}.{lang}*")) for lang in langs)
    if name not in DATASETS or has_local_files:
        return ParallelText.find(prefix, *langs, skip_checks=skip_checks)
    if direction not in (directions := DATASETS[name].langpairs):
        raise CheatcodeError(
            f"sacreBLEU's test set {name} has no direction {direction}. "
            f"It has: {', '.join(sorted(directions))}."
        )
    try:
        source, references = get_source_file(name, direction), get_reference_files(name, direction)
    except (OSError, SystemExit) as error:  # sacreBLEU exits on a certificate error
        raise CheatcodeError(
            f"Cannot download sacreBLEU's test set {name}: {error}. Check the network connection, "
            "or pass --test PREFIX for local files."
        ) from None
    return ParallelText(Path(source), Path(references[0]), skip_checks)
