"""Keeping a command within a batch job's limits, which libraries do not look at."""

from __future__ import annotations

import importlib.abc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hepgamma.errors import InputError
from hepgamma.io.memory import free_address_space

# What TensorFlow maps as it loads and compiles. It uses far less, but `ulimit -v` counts all of it.
_TENSORFLOW_BYTES = 4e9


def available_cores() -> int:
    """The cores that this job may use, by its affinity and its control group."""
    import loky

    return int(loky.cpu_count())


def thread_settings() -> dict[str, str]:
    """The environment that keeps libraries from starting a thread for each core of a node that the job shares."""
    cores = available_cores()
    if cores >= (os.cpu_count() or 1):
        return {}
    names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")
    return dict.fromkeys(names, str(cores))


@contextmanager
def tensorflow_guarded() -> Iterator[None]:
    """A block that refuses to load TensorFlow where it has no room. It would abort the process, without a message."""
    guard = _Guard()
    sys.meta_path.insert(0, guard)
    try:
        yield
    finally:
        sys.meta_path.remove(guard)


class _Guard(importlib.abc.MetaPathFinder):
    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        # zfit hides standard error while it loads TensorFlow.
        if name in ("tensorflow", "zfit") and "tensorflow" not in sys.modules:
            free = free_address_space()
            if free < _TENSORFLOW_BYTES:
                raise InputError(
                    f"This job needs TensorFlow, which maps about {_TENSORFLOW_BYTES / 1e9:.0f} GB, and `ulimit -v` "
                    f"leaves {free / 1e9:.1f} GB. Raise that limit."
                )
