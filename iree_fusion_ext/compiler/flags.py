"""Command-line flags of `iree-compile`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def name_of(flag: str) -> str:
    """LLVM's option parser takes one dash or two."""
    return flag.lstrip("-").partition("=")[0] if flag.startswith("-") else ""


def values_of(name: str, flags: Sequence[str]) -> list[str]:
    """Every value given to a flag that takes one, as `--name=value` or `--name value`."""
    following = [*flags[1:], ""]
    return [
        flag.partition("=")[2] if "=" in flag else after
        for flag, after in zip(flags, following, strict=False)
        if name_of(flag) == name
    ]


def has(flags: Iterable[str], *names: str) -> bool:
    return any(name_of(flag) in names for flag in flags)


def is_on(flags: Iterable[str], *names: str) -> bool:
    """For switches, which LLVM also takes with a value."""
    return any(name_of(flag) in names and flag.partition("=")[2].lower() not in ("0", "false") for flag in flags)


def without(flags: Sequence[str], *names: str) -> list[str]:
    """`flags` less those that take a value and have one of `names`."""
    bare = [name_of(flag) in names and "=" not in flag for flag in flags]
    return [
        flag
        for flag, is_value in zip(flags, [False, *bare], strict=False)
        if not is_value and name_of(flag) not in names
    ]


def merged(ours: Iterable[str], users: Sequence[str]) -> list[str]:
    """The user's flags, unchanged and in order, after those of ours that they do not set."""
    return [*(flag for flag in ours if not has(users, name_of(flag))), *users]
