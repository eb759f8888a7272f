"""PLINK's conventions: what a marker is called, which allele is counted, and what stands for no value."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from steinindex._common.aliases import Array
from steinindex._common.wording import counted, quoted
from steinindex._tables.names import unique_names
from steinindex._tables.table import Table

NO_CALL = -127  # a missing genotype


def marker_names(markers: pd.DataFrame) -> pd.Series:
    """As in a .raw file, with the counted allele. A marker without a name of its own goes by its position."""
    is_unnamed = (markers["id"] == ".") | markers["id"].duplicated(keep=False)
    names = markers["id"].mask(is_unnamed, markers["position"]) + "_" + markers["counted"]
    return names.mask(names.duplicated(keep=False), names + "/" + markers["other"])


def genotypes_for(table: Table, markers: pd.DataFrame, fitted: Sequence[str]) -> Array:
    """The counts of the fitted alleles, whichever allele the new file counts."""
    places: dict[str, tuple[int, bool]] = {}
    for is_swapped, (allele, other) in (True, ("other", "counted")), (False, ("counted", "other")):
        for locus in markers["position"], markers["id"].mask(markers["id"] == "."):
            short = locus + "_" + markers[allele].replace(".", "0")
            # The locus alone serves a marker that did not vary in the fit, whose allele PLINK wrote as 0.
            for names in short, short + "/" + markers[other], locus:
                places |= {name: (at, is_swapped) for at, name in names.drop_duplicates(keep=False).items()}
    places |= {name: (at, False) for at, name in enumerate(unique_names(marker_names(markers)))}

    def place_of(name: str) -> tuple[int, bool] | None:
        locus, _, allele = name.rpartition("_")
        return places.get(name) or places.get(locus if allele in ("0", ".") else f"{locus}_0")

    found: list[Any] = list(map(place_of, fitted))
    if absent := [name for name, place in zip(fitted, found, strict=True) if place is None]:
        raise ValueError(f"{table.source} lacks {counted(len(absent), 'fitted marker')}: {quoted(absent, 12)}.")
    columns, swapped = map(np.array, zip(*found, strict=True))
    genotypes = table.samples[:, columns]
    return np.subtract(2, genotypes, out=genotypes, where=swapped & (genotypes != NO_CALL))


def with_calls_filled(table: Table, samples: Any, notes: list[str], means: Array | None = None) -> Any:
    """A byte has no NaN, so a missing genotype becomes the nearest to its marker's mean, or to the fitted `means`."""
    count = 0
    for marker, calls in enumerate(() if table.markers is None else samples.T):
        if (absent := calls == NO_CALL).any():
            calls[absent] = round(calls[~absent].sum() / max((~absent).sum(), 1) if means is None else means[marker])
            count += int(absent.sum())
    notes += [f"Filled {counted(count, 'missing genotype')} with the marker's mean, rounded."] * bool(count)
    return samples


def is_plink(table: Table) -> bool:
    return {"FID", "IID"} <= set(table.names)


def unknown_phenotypes(y: Array) -> Array:
    """−9, and also 0 where controls are 1 and cases 2."""
    is_status = set(y[~np.isnan(y)]) - {-9, 0} == {1, 2}
    return np.isin(y, [-9, 0] if is_status else [-9])
