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
        raise MemoryError(f"{job} needs about {_size(needed)} of memory, and {_size(available)} is free. {advice}")


def _size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.1f} MB"
