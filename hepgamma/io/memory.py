"""How much memory a job may count on."""

from __future__ import annotations

from pathlib import Path

import psutil

from hepgamma.errors import InputError

# Batch systems and containers set a limit that the machine's own figures do not show.
_GROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available_memory() -> int:
    """The bytes that can be taken without swapping."""
    limit = _GROUP_LIMIT.read_text().strip() if _GROUP_LIMIT.exists() else ""
    free = int(psutil.virtual_memory().available)
    return min(free, int(limit)) if limit.isdigit() else free


def require_memory(needed: float, job: str, remedy: str) -> None:
    """Refuse a job that needs more bytes than there are."""
    if needed > (free := available_memory()):
        raise InputError(
            f"{job} needs about {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB are free. {remedy}"
        )
