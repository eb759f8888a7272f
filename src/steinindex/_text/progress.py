"""A line on a terminal that says what a long job is doing."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

TICK = 0.5  # seconds; a job that ends sooner shows nothing


@contextmanager
def progress(quiet: bool) -> Iterator[Callable[[str], None]]:
    """Gives a function that is told of each stage. The line goes to standard error, and only if that is a terminal."""
    options = {"bar_format": "{desc} [{elapsed}]", "delay": TICK, "miniters": 0, "leave": False}
    with tqdm(disable=quiet or None, **options) as line:
        done = threading.Event()

        def tick() -> None:
            while not done.wait(TICK):  # one fit may run for minutes without a word
                line.update(0)

        (clock := threading.Thread(target=tick, daemon=True)).start()
        try:
            yield lambda stage: line.set_description_str(stage, refresh=False)
        finally:
            done.set()
            clock.join()
