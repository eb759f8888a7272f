"""Counts, lists and numbers in sentences."""

import math
from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[object], most: int = 6, conjunction: str = "and") -> str:
    """The items as prose, with the tail of a long list counted instead."""
    words = [str(item) for item in items]
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1:,} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def quoted(texts: Iterable[object], most: int = 6, conjunction: str = "and") -> str:
    words = (repr(text if len(text) <= 60 else f"{text[:57]}...") for text in map(str, texts))
    return listed(words, most, conjunction)


def shortened(name: object, most: int = 32) -> str:
    """A name as one short line, for a label. Both ends are kept, as either may be what tells names apart."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def number(value: float, near: float | None = None) -> str:
    """To three significant digits. A ratio that is only `near` away from 1 gets the decimals that show it."""
    if not math.isfinite(value) or not value:
        return "–" if math.isnan(value) else "0" if not value else "∞" if value > 0 else "−∞"
    size = math.floor(math.log10(abs(float(f"{value:.3g}"))))
    decimals = max(2 - size, min(1 - math.floor(math.log10(near)), 8) if near and -2 < size < 1 else 0, 0)
    return (f"{value:,.{decimals}f}" if -5 < size < 9 else f"{value:.2e}").replace("-", "−")


def p_text(value: float) -> str:
    return "–" if math.isnan(value) else "< 0.0001" if value < 1e-4 else f"{value:#.2g}"
