import re
import time
from types import SimpleNamespace

from cheatcode_fairseq.core.progress import Display


def test_terminal_shows_a_progress_bar_with_remaining_time(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    with Display().track_progress("Training [x]", 10_000) as update:
        for completed_count in (1, 2, 3):
            time.sleep(0.01)
            update(completed_count, "(loss 2)")
    output = capsys.readouterr().err
    assert "3/10000" in output
    assert re.search(r"\d:\d\d:\d\d.*\(loss 2\)", output)
    assert "Training [x]: done in" in output


def test_log_reports_steps_that_take_minutes(monkeypatch, capsys):
    clock = SimpleNamespace(seconds=0.0, monotonic=lambda: clock.seconds)
    monkeypatch.setattr("cheatcode_fairseq.core.progress.time", clock)
    with Display().track_progress("Fine-tuning", 10) as update:
        for completed_count in (1, 2):
            clock.seconds += 600
            update(completed_count)
    assert "Fine-tuning: 2/10, 1:20:00 left" in capsys.readouterr().err
