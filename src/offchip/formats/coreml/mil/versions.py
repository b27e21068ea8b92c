"""The releases of Core ML, and the names that each goes by."""

import re
from typing import NamedTuple

from offchip.errors import InputError


class Release(NamedTuple):
    specification: int  # the newest version of the model format that it reads
    ios: str
    macos: str
    opset: int | None = None  # ML Programs came with iOS 15

    def __str__(self) -> str:
        return f"iOS {self.ios} and macOS {self.macos}"


RELEASES = (
    Release(1, "11", "10.13"),
    Release(2, "11.2", "10.13.2"),
    Release(3, "12", "10.14"),
    Release(4, "13", "10.15"),
    Release(5, "14", "11"),
    Release(6, "15", "12", 15),
    Release(7, "16", "13", 16),
    Release(8, "17", "14", 17),
    Release(9, "18", "15", 18),
    Release(10, "26", "26", 19),  # its opset was named before the system was
)

# The first version of each system that has each release, in the order of RELEASES.
_IOS = tuple(release.ios for release in RELEASES)
_SYSTEMS = {
    "ios": _IOS,
    "ipados": _IOS,
    "tvos": _IOS,
    "macos": tuple(release.macos for release in RELEASES),
    "watchos": ("4", "4.2", "5", "6", "7", "8", "9", "10", "11", "26"),
    "visionos": (*["1"] * 8, "2", "26"),
}
_TARGET = re.compile(r"([a-z]+)[ _-]?([0-9]{1,3}(?:\.[0-9]{1,3}){0,2})")


def with_specification(version: int) -> Release | None:
    return next((release for release in RELEASES if release.specification == version), None)


def with_opset(opset: int) -> Release | None:
    return next((release for release in RELEASES if release.opset == opset), None)


def parse_target(target: str) -> Release:
    """The Core ML of a system, which is named like "ios17", "macOS 14" or "watchos10.2"."""
    match = _TARGET.fullmatch(target.strip().lower())
    if match is None or match[1] not in _SYSTEMS:
        raise InputError(
            f"the target {target!r} is not a system with its version.",
            remedy=f"Give one like ios17 or macos14. The systems are {', '.join(_SYSTEMS)}.",
        )
    system, version = match.groups()
    firsts = zip(RELEASES, _SYSTEMS[system], strict=True)
    had = [release for release, first in firsts if _numbers(first) <= _numbers(version)]
    if not had:
        raise InputError(
            f"the target {target!r} has no Core ML, which came with {system}{_SYSTEMS[system][0]}."
        )
    return had[-1]


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
