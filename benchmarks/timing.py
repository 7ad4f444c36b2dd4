"""Shared by the benchmarks: paths, the measurement of a command, and result formatting."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import psutil

DATA_DIRECTORY = Path(os.environ.get("CHEATCODE_DATA", "../shared/data")).resolve()
MULTI30K_DIRECTORY, WMT21_DIRECTORY = DATA_DIRECTORY / "multi30k", DATA_DIRECTORY / "wmt21"
BIN_DIRECTORY = Path(sys.executable).parent
BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
USER_DIR_FLAG = f"--user-dir={BENCHMARK_DIRECTORY.parent / 'user_dir'}"
MEMORY_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int = 0  # the summed resident memory of the command and its descendants
    timed_lines: tuple[tuple[float, str], ...] = ()  # each output line, after its elapsed seconds

    @property
    def output_text(self) -> str:
        return "".join(line for _, line in self.timed_lines)

    @property
    def last_line(self) -> str:
        return self.output_text.splitlines()[-1]

    def replace_seconds(self, seconds: float) -> Self:
        return replace(self, seconds=seconds)

    def __add__(self, other: "Measurement") -> "Measurement":
        """Return the measurement of running both commands in sequence."""
        return Measurement(self.seconds + other.seconds, max(self.peak_bytes, other.peak_bytes))

    def __str__(self) -> str:
        return f"{self.seconds:,.3g} s" if self.seconds < 100 else f"{self.seconds:,.0f} s"


def measure_command(
    *command: object, stop_at: str | None = None, **environment: str
) -> Measurement:
    """Run `command` until it exits, or kill it and its descendants once it prints `stop_at`."""
    start, timed_lines, was_stopped = time.perf_counter(), [], False
    with (
        ThreadPoolExecutor(1) as executor,
        subprocess.Popen(
            list(map(str, command)),
            env={**os.environ, "PYTHONUNBUFFERED": "1", **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        ) as process,
    ):
        peak_bytes = executor.submit(lambda: max(_poll_memory(process), default=0))
        for line in process.stdout or ():
            timed_lines.append((time.perf_counter() - start, line))
            if was_stopped := stop_at is not None and stop_at in line:
                for member in _list_process_tree(process):
                    member.kill()
                break
        process.wait()
        seconds = time.perf_counter() - start
    measurement = Measurement(seconds, peak_bytes.result(), tuple(timed_lines))
    if not was_stopped and (process.returncode or stop_at):
        cause = f"with status {process.returncode}" if process.returncode else f"before {stop_at!r}"
        sys.exit(f"{command[0]} exited {cause}:\n{measurement.output_text[-2000:]}")
    return measurement


def print_comparison(
    title: str, reference: Measurement, candidate: Measurement, *, note: str = ""
) -> None:
    """Print both times, the speed-up of `candidate` over `reference`, and both memory peaks."""
    times = f"{reference} -> {candidate}, {reference.seconds / candidate.seconds:.2f}x"
    memory = ""
    if reference.peak_bytes and candidate.peak_bytes:
        memory = f"{reference.peak_bytes / 1e9:.2f} -> {candidate.peak_bytes / 1e9:.2f} GB"
    print(f"{title}:", "; ".join(filter(None, (times, memory, note))), flush=True)


def print_measurement(title: str, measurement: Measurement) -> None:
    print(f"{title}: {measurement}; {measurement.peak_bytes / 1e9:.2f} GB", flush=True)


def get_checkpoint_path(study_directory: Path, rung: str) -> Path:
    if rung.startswith("iter"):
        return study_directory / "finetune" / f"{rung}.pt"
    return study_directory / ("baseline" if rung == "baseline" else "codes") / "model.pt"


def _list_process_tree(process: subprocess.Popen[str]) -> list[psutil.Process]:
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def _poll_memory(process: subprocess.Popen[str]) -> Iterator[int]:
    """Yield the resident bytes of `process` and its descendants until it exits."""
    while process.returncode is None:
        with suppress(psutil.NoSuchProcess):
            yield sum(member.memory_info().rss for member in _list_process_tree(process))
        time.sleep(MEMORY_POLL_SECONDS)
