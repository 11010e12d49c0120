"""Numbers in sentences."""

from __future__ import annotations


def counted(count: int, noun: str) -> str:
    """Puts a count before a noun, as in "1 run" and "2,000 runs". The noun's plural must end in a plain s."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
