"""How many cores this process may use, which in a container is fewer than the host has."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def usable_cores() -> int:
    return max(1, min([_allowed_cores(), *map(math.ceil, quotas(Path("/")))]))


def _allowed_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    if sys.platform == "win32":
        import psutil

        return len(psutil.Process().cpu_affinity())
    return os.cpu_count() or 1


def quotas(root: Path) -> Iterator[float]:
    """The limit in cores of each Linux control group that holds this process, and has one."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except (OSError, ValueError):
        return
    for line in memberships:
        controllers, _, name = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        # A container sees its own group as the top, under whatever name the host gives it.
        group = PurePosixPath(name.lstrip("/"))
        for level in (group, *group.parents):
            with suppress(OSError, ValueError, ZeroDivisionError):  # "max" is no number
                quota, period = _quota_and_period(root / "sys/fs/cgroup" / controllers / level)
                if int(quota) > 0:
                    yield int(quota) / int(period)


def _quota_and_period(group: Path) -> list[str]:
    if (group / "cpu.max").exists():  # version 2
        return (group / "cpu.max").read_text().split()
    return [(group / f"cpu.cfs_{name}_us").read_text() for name in ("quota", "period")]
