"""Where replicas run: local processes, a Dask cluster, or any other executor."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from numbers import Integral
from typing import TypeAlias

import psutil

from hepgamma.errors import InputError, import_extra
from hepgamma.io.memory import available_memory

Workers: TypeAlias = int | str | Executor | None
"""A number of local processes, a Dask scheduler's address, or an executor. None means a process on each core."""
MAX_WORKERS = 512
# One thread each is the fastest way to share cores, and makes sums add up in one order on any number of them.
WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "ZFIT_DISABLE_TF_WARNINGS": "1",
    # loky would take a worker's samples and compiled networks for a leak, and restart it.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",
}
_WORKER_MEMORY = 2.5e9
_CONNECTION_SECONDS = 10
_WATCH_SECONDS = 0.2


def check_workers(workers: Workers) -> None:
    """Refuse what names no place to run."""
    if isinstance(workers, Executor | None) or (isinstance(workers, str) and workers.strip()):
        return
    if not (isinstance(workers, Integral) and 0 <= workers <= MAX_WORKERS):
        raise InputError(f"`workers` is 0 to {MAX_WORKERS} processes, or a scheduler's address, and not {workers!r}.")


@contextmanager
def executor_of(workers: Workers, tasks: int) -> Iterator[Executor]:
    """The executor for this many tasks. One that is made here is shut down at the end, even in mid-task."""
    if isinstance(workers, Executor):
        yield workers
    elif isinstance(workers, str):
        distributed = import_extra("distributed", "dask")
        try:
            client = distributed.Client(workers, timeout=_CONNECTION_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {workers}. Start it, and give the address that it prints."
            ) from error
        with client:
            yield client.get_executor(pure=False)
    else:
        # Unlike the standard pool, loky does not run the user's script again in each process.
        import loky

        if workers is None:
            workers = max(min(loky.cpu_count(), int(available_memory() / _WORKER_MEMORY), MAX_WORKERS), 1)
        pool = loky.ProcessPoolExecutor(
            min(workers, max(tasks, 1)), env=WORKER_ENVIRONMENT, initializer=_follow_parent, initargs=(os.getpid(),)
        )
        try:
            yield pool
        finally:
            pool.shutdown(kill_workers=True)


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed."""

    def watch() -> None:
        # A child gets another parent as soon as its own dies, even if nobody has reaped that yet.
        while os.getppid() == parent and psutil.pid_exists(parent):
            time.sleep(_WATCH_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
