"""Refusing a job that cannot fit in memory, before it starts."""

from pathlib import Path

import psutil

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available_bytes() -> int:
    free = psutil.virtual_memory().available
    limit = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else ""
    return min(free, int(limit)) if limit.isdigit() else free


def require_memory(needed: float, job: str, advice: str = "Use fewer rows or columns, or a larger machine.") -> None:
    if needed > (available := available_bytes()):
        needs, free = (f"{own / 1e9:,.1f} GB" if own >= 1e9 else f"{own / 1e6:,.1f} MB" for own in (needed, available))
        raise MemoryError(f"{job} needs about {needs} of memory, and {free} is free. {advice}")
