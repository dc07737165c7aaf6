"""How much memory a job may count on. Batch systems set limits that the machine's own figures do not show."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path

import psutil

from hepgamma.errors import InputError

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# The files with a control group's limit and its usage, and the entry for the cache that it can give back.
_GROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def available_memory() -> int:
    """The bytes that can be taken without swapping, and within the job's own limits."""
    return int(max(min(psutil.virtual_memory().available, free_address_space(), *_free_in_groups()), 0))


def free_address_space() -> float:
    """The bytes that `ulimit -v` still allows this process to map. Without a limit, infinity."""
    if not hasattr(psutil, "RLIMIT_AS"):
        return math.inf
    process = psutil.Process()
    limit = process.rlimit(psutil.RLIMIT_AS)[0]
    return math.inf if limit == psutil.RLIM_INFINITY else limit - process.memory_info().vms


def require_memory(needed: float, job: str, remedy: str) -> None:
    """Refuse a job that needs more bytes than there are."""
    if needed > (free := available_memory()):
        raise InputError(
            f"{job} needs about {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB are free. {remedy}"
        )


def _free_in_groups() -> Iterator[int]:
    """What is left in this process's control group, and in each group above it."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, name = line.split(":", 2)
        if controller not in _GROUP_FILES:
            continue
        limit_file, usage_file, cache = _GROUP_FILES[controller]
        own = Path(name.lstrip("/"))
        for group in (own, *own.parents):
            folder = _GROUPS / controller / group
            try:
                limit, usage = (int((folder / file).read_text()) for file in (limit_file, usage_file))
                entries = dict(entry.split() for entry in (folder / "memory.stat").read_text().splitlines())
            except (OSError, ValueError):  # no such group here, or the limit is "max"
                continue
            yield limit - usage + int(entries.get(cache, 0))
