"""Spreading a large sweep's file checks over the machine's cores."""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

MAX_PROCESSES = 8


def on_all_cores(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Threads would spend their time passing the interpreter's lock; forking is safe only with no other thread."""
    if sys.platform != "linux" or threading.active_count() > 1:
        return list(map(function, items))
    import multiprocessing

    with multiprocessing.get_context("fork").Pool(min(MAX_PROCESSES, len(os.sched_getaffinity(0)))) as pool:
        return pool.map(function, items, chunksize=1)
