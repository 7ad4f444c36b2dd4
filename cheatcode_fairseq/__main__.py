"""`python -m cheatcode_fairseq` runs the `cheatcode` command."""

from cheatcode_fairseq.cli.main import main

raise SystemExit(main())
