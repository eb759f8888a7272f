"""Which columns take part in a second-order signal, found without a d × d array."""

from functools import partial

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design import Design
from steinindex._moments.levels import root_mean_square, truncation_level
from steinindex._moments.second_order import Tile, tile_entries, weighted_products
from steinindex._solvers.fantope.matrices import upper_tiles

SIDE = 2048


def pair_strengths(design: Design, response: Array) -> Array:
    """For each row of the t statistics of Σ response · z zᵀ, the sum of their eighth powers: a soft maximum.

    Only the ranking matters, so standardised columns stand in for scores, and products are in single precision.
    """
    indices, level = np.arange(design.n_columns), truncation_level(design)
    error = (root_mean_square(response, design.weights) or 1.0) * np.sqrt(design.total_weight)
    weights = (response * design.weights / error).astype(np.float32)
    _ = design.statistics  # computed here, once, and not within each block

    def products(tile: Tile, values: Array, weights: Array) -> Array:
        z = np.empty(values.shape, dtype=np.float32)
        for start in range(0, len(values), 32):  # rows that stay in cache
            z[start : start + 32] = design.standardise(values[start : start + 32], tile.read)
        left, right = tile.sides(z.clip(-level, level, out=z))
        return weighted_products(left, weights, right)

    energies = np.zeros(design.n_columns)
    for rows, columns in upper_tiles(design.n_columns, SIDE):
        tile = Tile.of(indices[rows], indices[columns])
        entries = 2 * tile_entries(len(indices[tile.read]))
        squares = np.square(design.sum_rows(partial(products, tile), weights, columns=tile.read, entries=entries))
        if rows == columns:
            np.einsum("jj->j", squares)[...] /= 3  # z² has three times the mean square of a product of two columns
        fourths = np.square(squares, out=squares)
        energies[rows] += np.einsum("jk,jk->j", fourths, fourths)
        if rows != columns:
            energies[columns] += np.einsum("jk,jk->k", fourths, fourths)
    return energies
