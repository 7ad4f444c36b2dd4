"""The target of fairseq's `--user-dir`: registers the cheat-code model and tasks."""

import cheatcode_fairseq.plugin  # noqa: F401
