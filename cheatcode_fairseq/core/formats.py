"""The version check for every stored format."""

from cheatcode_fairseq.core.errors import CheatcodeError


def check_format_version(subject: object, kind: str, actual: object, supported: int) -> None:
    """Raise unless `subject`, a path or description, has the `supported` version of its format."""
    if actual != supported:
        raise CheatcodeError(
            f"{subject} is in {kind} format {actual!r}. Upgrade cheatcode-fairseq: "
            f"this release reads format {supported}."
        )
