"""The examples in the README and the docs run, page by page, and print what the pages show.

A `python` block is run, and the `text` block that directly follows it is its output. In a `console` block, each line
that starts with `$ steinindex` is run, and the lines below it are its output; a line of `...` stands for any lines.
Blocks of other kinds, such as `py` and `sh`, are not run.

`python tests/test_docs.py [PAGE ...]` rewrites the outputs and the pictures, apart from outputs that hold `...`.
"""

import io
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

from steinindex._cli import main

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(
    r"^```python\n(?P<code>(?s:.*?))^```\n(?:\n```text\n(?P<printed>(?s:.*?))^```\n)?"
    r"|^\$ steinindex (?P<command>.*)\n(?P<answer>(?:(?!\$ |```).*\n)*)",
    re.MULTILINE,
)
NUMBER = re.compile(r"(?<![\w.])(-?\d+(?:,\d{3})*(?:\.\d*)?)")
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if EXAMPLE.search(page.read_text("utf-8"))
]


def outputs(text: str) -> Iterator[tuple[re.Match, str, str]]:
    """Run a page in the current folder, and give each example, the group that shows its output, and what it printed."""
    matplotlib.use("agg")
    namespace = {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        with redirect_stdout(io.StringIO()) as stream:
            if example["code"]:
                exec(compile(example["code"], f"the block on line {line_of(example)}", "exec"), namespace)
            else:
                assert main(shlex.split(example["command"])) == 0, example["command"]
        printed = "".join(f"{line.rstrip()}\n" for line in stream.getvalue().splitlines())
        yield example, "printed" if example["code"] else "answer", printed
    pyplot.close("all")


def line_of(example: re.Match) -> int:
    return example.string.count("\n", 0, example.start()) + 1


def agrees(shown: str, printed: str) -> bool:
    """Whether the words are the same, and the numbers too, up to the rounding of another machine."""
    passages = re.split(r"^\.\.\.\n", shown, flags=re.MULTILINE)
    pattern = ".*?".join(NUMBER.pattern.join(map(any_spacing, NUMBER.split(own)[::2])) for own in passages)
    match = re.fullmatch(pattern, printed, re.DOTALL)
    return match is not None and all(map(is_close, NUMBER.findall(shown), match.groups()))


def any_spacing(words: str) -> str:
    return r"\s*".join(["", *map(re.escape, re.findall(r"\w+|\S", words)), ""])


def is_close(shown: str, printed: str) -> bool:
    """Within 1%, or one unit of the last decimal that is shown."""
    first, second = (float(own.replace(",", "")) for own in (shown, printed))
    decimals = len(shown.partition(".")[2])
    return abs(first - second) <= max(0.01 * abs(first), 1.01 * 10**-decimals if decimals else 0)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_prints_what_it_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example, group, printed in outputs(page.read_text("utf-8")):
        assert agrees(example[group] or "", printed), (
            f"The example on line {line_of(example)} prints:\n{printed}\n"
            f"If that is right, run `python tests/test_docs.py {page.relative_to(ROOT)}` and reread the page."
        )


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("gene12 rises by 0.35\nin 3 rows\nand more\n", True),
        ("gene12  rises by  0.36\nin 3 rows\n", True),
        ("gene12 rises by 0.38\nin 3 rows\n", False),
        ("gene12 rises by -0.35\nin 3 rows\n", False),
        ("gene12 rises by 0.35\nin 4 rows\n", False),
        ("gene13 rises by 0.35\nin 3 rows\n", False),
        ("gene12 falls by 0.35\nin 3 rows\n", False),
        ("", False),
    ],
)
def test_only_rounding_and_spacing_may_differ(printed, expected):
    assert agrees("gene12 rises by 0.35\nin 3 rows\n...\n", printed) == expected


def rewrite(page: Path) -> None:
    text = page.read_text("utf-8")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for example, group, printed in reversed(list(outputs(text))):
            shown = example[group]
            if shown is not None and "..." not in shown.splitlines():
                text = text[: example.start(group)] + printed + text[example.end(group) :]
            elif not agrees(shown or "", printed):
                print(f"{page.name}, line {line_of(example)}: mend by hand. The example prints:\n{printed}")
        for picture in Path().glob("*.png"):
            if f"figures/{picture.name}" in text:
                shutil.copy(picture, ROOT / "docs" / "figures")
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        rewrite(page)
