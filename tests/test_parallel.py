import sys

import joblib
import pytest

from tests.support import run_command, write_lines

MEMORY_GROWTH_SCRIPT = """
import logging, os, time
from cheatcode_fairseq.core.parallel import map_parallel

def allocate_model(chunk_index):
    logging.basicConfig(level=logging.INFO)  # as fairseq does on import
    logging.info("noise")
    if chunk_index > 1:
        vars(os).setdefault("model", b"1" * 350_000_000)
    time.sleep(1.1)  # joblib checks for memory leaks once per second
    return os.getpid()

print(len(set(map_parallel(allocate_model, range(6), use_workers=True)) - {os.getpid()}))
"""


@pytest.mark.slow
@pytest.mark.skipif(joblib.cpu_count() < 2, reason="requires two cores")
def test_workers_log_nothing_and_are_reused_after_loading_a_model(tmp_path, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    assert (
        run_command(sys.executable, write_lines(tmp_path / "job.py", [MEMORY_GROWTH_SCRIPT]))
        == "2\n"
    )
