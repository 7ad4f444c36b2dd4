"""Runs stock `fairseq-train` with the plugin, logs its output and reports its metrics."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib

from cheatcode_fairseq.backends.fairseq import train_worker
from cheatcode_fairseq.core.errors import CheatcodeError

Flags = Mapping[str, object]
# Receives the tag (`train_inner`, `valid`, ...) and the metrics of each of fairseq's JSON records.
# A true result stops the training.
Listener = Callable[[str, dict[str, str]], bool | None]
METRICS_LINE = re.compile(r"\| INFO \| (\w+) \| (\{.*\})$")
ERROR_LINE = re.compile(r"^(?:\[rank\d+\]: )?[\w.]*(?:Error|Exception)\b: *(\S.*)|: error: (.+)")
WORKER_EXIT_LINE = re.compile(r"failed \(exitcode: (-?\d+)\) local_rank")  # from torchrun
LOGGING_ENVIRONMENT = {"LOGLEVEL": "INFO", "PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1"}
# glibc's caches of small blocks prevent freed tensors from coalescing. It reads this at start-up.
MALLOC_ENVIRONMENT = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"}
# torch's TCP store listens on every interface, so torchrun and the workers rendezvous in files.
TORCHRUN_FLAGS = ("--standalone", "--local-addr=127.0.0.1", "--rdzv-conf=store_type=file")
LOOPBACK_ENVIRONMENT = {
    "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    **({"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}),
}


def find_user_dir() -> Path:
    """Return the installed copy of the repository's `user_dir`."""
    spec = find_spec("cheatcode_user_dir")
    if spec is None or spec.origin is None:
        raise CheatcodeError(
            "cheatcode-fairseq is not installed. In its directory, run: pip install ."
        )
    return Path(spec.origin).parent


def run_fairseq_train(
    working_directory: Path,
    data_directory: str,
    flags: Flags,
    log_path: Path,
    listener: Listener,
    worker_count: int = 1,
) -> None:
    """Train until fairseq finishes or `listener` returns true.

    Paths are relative to `working_directory`, because fairseq splits a data path at colons.
    """
    arguments = [data_directory, "--user-dir", str(find_user_dir()), "--log-format", "json"]
    for name, value in {**flags, "distributed_world_size": worker_count}.items():
        if value is not False:
            arguments += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    log_path.parent.mkdir(exist_ok=True)
    first_error, worker_status = None, 0
    with (
        log_path.open("a", encoding="utf-8", errors="backslashreplace", buffering=1) as log,
        _start_training(working_directory, arguments, worker_count) as process,
    ):
        log.write(f"$ {shlex.join(['fairseq-train', *arguments])}\n")
        for line in process.stdout or ():
            log.write(line)
            if match := METRICS_LINE.search(line):
                if listener(match[1], json.loads(match[2])):
                    return
            elif match := WORKER_EXIT_LINE.search(line):
                worker_status = int(match[1])
            elif match := ERROR_LINE.search(line):
                first_error = first_error or match[1] or match[2]  # it causes the later ones
        status = process.wait()
    if status := worker_status or status:
        # A killed worker prints nothing, so any error is another worker's lost connection.
        if not first_error or status == -signal.SIGKILL:
            first_error = f"exit status {status}" if status > 0 else signal.strsignal(-status)
        raise CheatcodeError(f"fairseq-train failed: {first_error}\nIts log is {log_path}")


@contextmanager
def _start_training(
    working_directory: Path, arguments: list[str], worker_count: int
) -> Iterator[subprocess.Popen[str]]:
    """Yield the single worker, or torchrun. All workers have exited when the context ends."""
    # The processes start in an empty directory, so that no user file can shadow a module.
    with TemporaryDirectory() as start_directory:
        command = ["-m", train_worker.__name__, str(working_directory.absolute()), *arguments]
        environment = dict(MALLOC_ENVIRONMENT)
        if worker_count > 1:
            command = [
                *("-m", "torch.distributed.run", f"--nproc-per-node={worker_count}"),
                *(*TORCHRUN_FLAGS, f"--log-dir={start_directory}", *command),
                "--distributed-no-spawn",
                f"--distributed-init-method=file://{start_directory}/rendezvous",
            ]
            thread_count = max(1, joblib.cpu_count() // worker_count)
            environment |= {"OMP_NUM_THREADS": str(thread_count), **LOOPBACK_ENVIRONMENT}
        with subprocess.Popen(
            [sys.executable, *command],
            cwd=start_directory,
            env={**environment, **os.environ, **LOGGING_ENVIRONMENT},
            stdin=subprocess.PIPE,  # torchrun's workers inherit it
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                yield process
            finally:
                process.terminate()
                process.communicate()  # closes stdin, and returns once every worker has exited
