"""Spreading a large sweep's work over the machine's cores."""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from doit.runner import MThreadRunner

MAX_PROCESSES = 8
TRIALS_WORTH_FORKING = 500
_work: Callable[[int], Any]
"""Set only in a forked process."""


def _can_fork() -> bool:
    """Another thread might hold a lock at that moment. doit's own are idle, since each stage waits for the last."""
    others = set(threading.enumerate()) - {threading.main_thread(), threading.current_thread()}
    return sys.platform == "linux" and all(isinstance(thread, MThreadRunner.Child) for thread in others)


def _adopt(work: Callable[[int], Any]) -> None:
    global _work
    _work = work


def _attempt(index: int) -> list[Any]:
    """The result, or nothing after an error: not every exception survives the way back."""
    try:
        return [_work(index)]
    except Exception:
        return []


def on_all_cores[T, R](function: Callable[[T], R], items: Sequence[T], *, trials: int) -> list[R]:
    """`map`, in forked processes if `trials` is enough work to pay for them. Threads would share one interpreter."""
    if trials < TRIALS_WORTH_FORKING or len(items) < 2 or not _can_fork():
        return list(map(function, items))
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    processes = min(MAX_PROCESSES, len(items), os.process_cpu_count() or 1)
    with ProcessPoolExecutor(processes, get_context("fork"), _adopt, (lambda index: function(items[index]),)) as pool:
        try:
            results = list(pool.map(_attempt, range(len(items))))
        finally:
            pool.shutdown(cancel_futures=True)
    return [result[0] if result else function(item) for item, result in zip(items, results, strict=True)]
