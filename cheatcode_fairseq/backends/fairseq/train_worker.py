"""Runs `fairseq-train` in the directory `sys.argv[1]`, until standard input closes."""

import gc
import os
import sys
from threading import Thread


def run_worker() -> None:
    Thread(target=_exit_with_parent, daemon=True).start()
    gc.disable()  # importing torch and fairseq allocates many objects, and frees none
    from fairseq_cli.train import cli_main

    gc.freeze()
    gc.enable()
    os.chdir(sys.argv.pop(1))
    if "--distributed-no-spawn" in sys.argv:  # fairseq reads RANK only for a TCP rendezvous
        sys.argv.append(f"--distributed-rank={os.environ['RANK']}")
    cli_main()


def _exit_with_parent() -> None:
    """After SIGKILL of the study, an orphan would overwrite the resumed study's checkpoints."""
    os.read(sys.stdin.fileno(), 1)  # returns when the study's end of the pipe closes
    os._exit(1)


if __name__ == "__main__":
    run_worker()
