"""Maps a function over independent chunks of work in worker processes."""

import gc
import logging
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import joblib
from joblib.externals.loky import process_executor

from cheatcode_fairseq import GC_THRESHOLD

MAX_WORKERS = 8  # each worker loads its own tagger or model


def map_parallel[Result](
    function: Callable[..., Result], chunks: Iterable[Any], *arguments: Any, use_workers: bool
) -> Iterator[Result]:
    """Yield `function(chunk, *arguments)` for each chunk, in order, holding few chunks in memory.

    Workers start on this call, and continue while the caller does other work. They take
    seconds to start, so callers pass `use_workers=False` for small jobs.
    """
    worker_count = min(joblib.cpu_count(), MAX_WORKERS) if use_workers else 1
    pool = joblib.Parallel(
        worker_count, return_as="generator", batch_size=1, initializer=_initialise_worker
    )
    return pool(joblib.delayed(function)(chunk, *arguments) for chunk in chunks)


def _initialise_worker() -> None:
    gc.set_threshold(GC_THRESHOLD)
    # Without a root handler, importing fairseq would send its logging to the user's terminal.
    logging.root.addHandler(logging.NullHandler())
    warnings.filterwarnings("ignore", category=FutureWarning, module="torch")
    # If psutil is installed, joblib treats a loaded model as a leak and restarts the worker.
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
