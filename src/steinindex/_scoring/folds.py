"""Dealing rows to folds, and to the batches of a jackknife. A group is never split, and a counted row may be."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

from steinindex._common.aliases import Array
from steinindex._tables import Dataset


def folds_of(dataset: Dataset, folds: int, seed: int) -> Iterator[tuple[Dataset, Dataset]]:
    """Each fold's training and test rows."""
    if _has_free_repeats(dataset):
        for held in _shares_of_repeats(dataset, folds, seed):
            training, test = (replace(dataset, weights=own * dataset.row_weights) for own in (1 - held, held))
            yield training.on_rows(np.flatnonzero(held < 1)), test.on_rows(np.flatnonzero(held))
    else:
        for train, rest in _splits(dataset, folds, seed):
            yield dataset.on_rows(train), dataset.on_rows(rest)


def jackknife_weights(dataset: Dataset, batches: int) -> Iterator[Array]:
    """The rows' weights without each batch in turn."""
    if _has_free_repeats(dataset):
        yield from ((1 - held) * dataset.row_weights for held in _shares_of_repeats(dataset, batches, 0))
        return
    units = independent_units(dataset)
    batch = np.random.default_rng(0).permutation(units.max() + 1)[units] % batches
    yield from ((batch != own) * dataset.row_weights for own in range(batch.max() + 1))


def independent_units(dataset: Dataset) -> Array:
    """For each row, the number of its group from 0, or its own."""
    return np.arange(dataset.n_rows) if dataset.groups is None else np.unique(dataset.groups, return_inverse=True)[1]


def _has_free_repeats(dataset: Dataset) -> bool:
    """Whether the weights count observations that are independent of each other."""
    return dataset.are_counts and dataset.groups is None and dataset.weights is not None


def _shares_of_repeats(dataset: Dataset, parts: int, seed: int) -> Array:
    """For each part, its share of each row, when the repeats that a count stands for are dealt one by one."""
    counts = np.random.default_rng(seed).multinomial(
        np.ceil(dataset.row_weights).astype(int), np.full(parts, 1 / parts)
    )
    return (counts / counts.sum(axis=1, keepdims=True).clip(1)).T[counts.any(axis=0)]


def _splits(dataset: Dataset, folds: int, seed: int) -> Iterator[tuple[Array, Array]]:
    y = np.asarray(dataset.y)
    y = y["event"] if dataset.is_survival else y
    folds = min(folds, int(independent_units(dataset).max()) + 1)
    if folds < 2:
        raise ValueError("all rows are in one group.")
    stratify = (dataset.classify or dataset.is_survival) and np.unique(y, return_counts=True)[1].max() >= folds
    kinds = (StratifiedKFold, KFold) if dataset.groups is None else (StratifiedGroupKFold, GroupKFold)
    splits = kinds[not stratify](folds, shuffle=True, random_state=seed).split(y, y, dataset.groups)
    return ((train, test) for train, test in splits if len(test))
