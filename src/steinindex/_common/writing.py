"""Files that appear whole, together, or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path


def require_free(paths: Iterable[Path], *, overwrite: bool, how: str = "overwrite=True") -> None:
    """Refuse paths that hold something, unless asked to replace it. `how` is the way to ask."""
    for path in paths:
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder; give the name of a file.")
        if path.exists() and not path.is_file():
            raise FileExistsError(f"{path} is not an ordinary file; give another name.")
        if path.exists() and path.stat().st_size and not overwrite:
            raise FileExistsError(f"{path} already exists. Choose another name, or give {how} to replace it.")
        if not (ancestor := next(parent for parent in path.absolute().parents if parent.exists())).is_dir():
            raise NotADirectoryError(f"{ancestor} is a file, so {path} cannot be written inside it.")


def write_together(folder: Path, contents: Mapping[str, bytes], *, overwrite: bool) -> None:
    """Write files into a folder, made if need be. After any failure, Ctrl-C included, it is as it was."""
    require_free([folder / name for name in contents], overwrite=overwrite)
    with ExitStack() as undo_folders:
        for absent in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
            undo_folders.callback(_remove_if_empty, absent)
            absent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".steinindex-", dir=folder) as staging, ExitStack() as undo:
            for name, content in contents.items():
                with Path(staging, name).open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
            for name in contents:
                final, earlier = folder / name, Path(staging, f"{name}.earlier")
                if final.exists():
                    shutil.copy2(final, earlier, follow_symlinks=False)
                    undo.callback(earlier.replace, final)
                else:
                    undo.callback(final.unlink, missing_ok=True)
                Path(staging, name).replace(final)
            undo.pop_all()
        undo_folders.pop_all()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
