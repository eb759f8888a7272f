"""Column names: making them unique, and finding the one that a user means."""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from steinindex._common.wording import quoted
from steinindex._tables.cells import cell_text


def name_key(name: str) -> str:
    """What stays of a name when case, spaces and underscores are ignored."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name).casefold())


def name_by_position(position: int) -> str:
    return f"column{position + 1}"


def unique_names(cells: Iterable[object]) -> list[str]:
    """Blanks are named by position, and repeats of "x" become "x.1", "x.2", as in pandas."""
    names = [cell_text(cell) or name_by_position(position) for position, cell in enumerate(cells)]
    taken, repeats = set(names), Counter[str]()
    for position, name in enumerate(names):
        if name in repeats:
            while (renamed := f"{name}.{repeats[name]}") in taken:
                repeats[name] += 1
            names[position] = renamed
            taken.add(renamed)
        repeats[name] += 1
    return names


def match_names(wanted: Sequence[str], present: Sequence[str]) -> dict[str, int]:
    """The position of each wanted name that is present: exactly, or else by a key that only one spare name has."""
    positions = {name: position for position, name in enumerate(present)}
    found = {name: positions[name] for name in wanted if name in positions}
    sought = {name: name_key(name) for name in wanted if name not in found}
    spare = defaultdict(list)
    for position, name in enumerate(present if sought else ()):
        if name not in found:
            spare[name_key(name)].append(position)
    claims = Counter(sought.values())
    return found | {name: spare[key][0] for name, key in sought.items() if len(spare[key]) == claims[key] == 1}


def find_name(wanted: str, present: Sequence[str]) -> str | None:
    """The column with this name, or else at this position, counted from 1."""
    if found := match_names([wanted], present):
        return present[found[wanted]]
    return present[int(wanted) - 1] if wanted.isdecimal() and 1 <= int(wanted) <= len(present) else None


def expand(wanted: Iterable[str], present: Sequence[str]) -> list[str]:
    """Lists with commas as their parts, and patterns with * as the names that match, if any do."""
    known, found = set(present), list[str]()
    for entry in wanted:
        for part in [entry] if entry in known or find_name(entry, present) else map(str.strip, entry.split(",")):
            matches = [name for name in present if fnmatchcase(name, part)] if "*" in part and part not in known else []
            found += matches or [part] * bool(part)
    return found


def did_you_mean(wanted: str, present: Sequence[str]) -> str:
    by_key = {name_key(name): name for name in present}
    close = difflib.get_close_matches(name_key(wanted), by_key, n=1)
    return f"Did you mean {by_key[close[0]]!r}?" if close else ""


def suggestion(wanted: str, present: Sequence[str], noun: str = "columns") -> str:
    return did_you_mean(wanted, present) or (f"Its {noun} are {quoted(present, 10)}." if present else "It has none.")


def require_name(wanted: str, present: Sequence[str], owner: str, noun: str) -> str:
    if (name := find_name(wanted, present)) is None:
        raise ValueError(f"{owner} has no {noun} {wanted!r}. {suggestion(wanted, present, noun + 's')}")
    return name
