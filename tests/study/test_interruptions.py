"""After any interruption, repeating the command gives the results of an uninterrupted run."""

import os
import random
import re
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import psutil
import pytest

from cheatcode_fairseq.backends.fairseq import training
from cheatcode_fairseq.backends.fairseq.train_command import run_fairseq_train
from cheatcode_fairseq.core.errors import CheatcodeError
from tests.plugin.support import SHAPE_FLAGS
from tests.study.support import (
    MINIMAL_CONFIG,
    assert_same_study,
    build_study_arguments,
    run_study_cli,
)
from tests.support import run_command

pytestmark = pytest.mark.slow
KILL_COUNT = int(os.environ.get("CHEATCODE_KILLS", "3"))
MAX_CHANGE_COUNT = max(
    8, 60 // KILL_COUNT
)  # before a kill; a study changes its files about 50 times
KILLERS = {
    "kill -9 of the command": lambda pid: os.kill(pid, signal.SIGKILL),
    "kill -9 of all": lambda pid: os.killpg(pid, signal.SIGKILL),
    "Ctrl-C": lambda pid: os.killpg(pid, signal.SIGINT),
}


def list_files(directory):
    """Exclude the report's many small files, which would attract most of the kills."""
    walk = (entry for entry in os.walk(directory) if not entry[0].endswith(("tables", "figures")))
    return {(path, name) for path, _, names in walk for name in names}


def run_until_killed(command, output_directory, change_count, delay, killer):
    """Kill `command` `delay` seconds after `change_count` file changes. Return whether it ran."""
    environment = {**os.environ, "LC_ALL": "C"}
    # The children of a shell's background job would ignore Ctrl-C.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command,
        env=environment,
        start_new_session=True,
        stdout=subprocess.DEVNULL,
        preexec_fn=restore_sigint,
    ) as process:
        previous_files = list_files(output_directory)
        while change_count and process.poll() is None:
            time.sleep(0.01)
            current_files = list_files(output_directory)
            change_count, previous_files = (
                change_count - (current_files != previous_files),
                current_files,
            )
        time.sleep(delay)
        if process.poll() is not None:
            assert process.returncode == 0
            return False
        children = psutil.Process(process.pid).children(recursive=True)
        KILLERS[killer](process.pid)
    wait_until_exited(children)
    return True


def wait_until_exited(processes, timeout=30):
    deadline = time.monotonic() + timeout
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.05)


def test_study_resumes_after_random_kills(finished, text, tmp_path):
    rng, kill_count, study_count = random.Random(1), 0, 0
    while kill_count < KILL_COUNT:
        output_directory = tmp_path / f"étude {(study_count := study_count + 1)}"
        command = ["cheatcode", *map(str, build_study_arguments(text, output_directory))]
        while kill_count < KILL_COUNT:
            killer, delay = list(KILLERS)[kill_count % 3], rng.choice([0, 0, rng.random()])
            if not run_until_killed(
                command, output_directory, rng.randint(1, MAX_CHANGE_COUNT), delay, killer
            ):
                break
            kill_count += 1
            print(kill_count, killer, [path.name for path in output_directory.glob("*.partial")])
        assert run_study_cli(text, output_directory) == 0
        assert_same_study(finished, output_directory)


def test_study_resumes_after_full_disk_interrupt_and_corruption(
    finished, text, tmp_path, monkeypatch, capsys
):
    output_directory, interrupt_updates = (
        tmp_path / "out",
        {"baseline.log": "20", "finetune.log": "3"},
    )

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    def run_with_interrupt(root, data, flags, log, listener, workers):
        def interrupt_listener(tag, metrics):
            should_stop = listener(tag, metrics)
            if tag == "train_inner" and interrupt_updates.get(log.name) == metrics["num_updates"]:
                del interrupt_updates[log.name]
                raise KeyboardInterrupt
            return should_stop

        run_fairseq_train(root, data, flags, log, interrupt_listener, workers)

    output = run_command(
        "cheatcode",
        *build_study_arguments(text, output_directory),
        ok=False,
        preexec_fn=limit_file_size,
    )
    assert "File too large" in output
    assert "Traceback" not in output
    monkeypatch.setattr(training, "run_fairseq_train", run_with_interrupt)
    assert run_study_cli(text, output_directory) == 130
    last = output_directory / "baseline.partial" / "checkpoint_last.pt"
    last.write_bytes(last.read_bytes()[:1000])
    assert [run_study_cli(text, output_directory), run_study_cli(text, output_directory)] == [
        130,
        0,
    ]
    assert "is corrupt. Resuming from update 15" in capsys.readouterr().err
    for stage in ("baseline", "finetune"):
        assert (
            "checkpoint_last.pt (epoch" in (output_directory / "logs" / f"{stage}.log").read_text()
        )
    assert_same_study(finished, output_directory)


def test_diverged_loss_reports_cause_and_log(text, tmp_path, capsys):
    diverging_config = ["baseline = {updates = 30, lr = 1000.0}", *MINIMAL_CONFIG[1:]]
    assert run_study_cli(text, tmp_path / "out", config=diverging_config) == 1
    log = tmp_path / "out" / "logs" / "baseline.log"
    pattern = rf"diverged\. Lower the learning rate, lr\..*\nIts log is {re.escape(str(log))}"
    assert re.search(pattern, capsys.readouterr().err)
    assert "Traceback" not in log.read_text(encoding="utf-8")
    assert not list(tmp_path.glob("out/*/*.pt"))


def test_workers_listen_on_loopback_only_and_exit_with_a_killed_study(finished, tmp_path):
    flags = {"task": "cheat_translation", "arch": "cheat_transformer", "optimizer": "adam"}
    flags |= dict(flag.removeprefix("--").split("=") for flag in SHAPE_FLAGS)
    flags |= {"max_tokens": 200, "log_interval": 1, "num_workers": 0, "no_save": True}
    script = (
        f"import pathlib, {run_fairseq_train.__module__} as command\n"
        f"root, flags = pathlib.Path({str(tmp_path)!r}), {flags!r}\n"
        "command.run_fairseq_train(root, 'data', flags, root / 'log', print, 2)"
    )
    (tmp_path / "data").symlink_to(finished / "data")
    with subprocess.Popen([sys.executable, "-uc", script], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline().startswith(b"train_inner")
            children = psutil.Process(process.pid).children(recursive=True)
            ranks = {child.environ().get("RANK") for child in children}
            addresses = {c.laddr.ip for child in children for c in child.net_connections()}
        finally:
            process.kill()
    assert ranks == {None, "0", "1"}  # torchrun and its two workers
    assert addresses
    assert addresses <= {"127.0.0.1", "::1"}
    wait_until_exited(children)


@pytest.mark.parametrize("worker_count", [1, 2])
def test_failed_training_reports_first_error_and_log(tmp_path, worker_count):
    with pytest.raises(CheatcodeError, match=r"failed: .*invalid choice: 'nonsense'.*\n.*x\.log"):
        run_fairseq_train(
            tmp_path, "data", {"arch": "nonsense"}, tmp_path / "x.log", print, worker_count
        )
