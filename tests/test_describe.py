"""Known curves get the right words."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special

from steinindex._analysis.shapes import curve_shape, link_shape

U = np.linspace(-2, 2, 41)
INDICES = np.random.default_rng(0).normal(size=(500, 2))


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (0 * U + 3, "flat"),
        (1e-9 * U + 5, "rises in a straight line"),
        (-U, "falls in a straight line"),
        (np.exp(U), "rises ever faster"),
        (np.exp(-U), "falls, then levels off"),
        (np.log(U + 2.5), "rises, then levels off"),
        (np.tanh(2 * U), "S-shaped: rises"),
        (U**3, "rises, slowest in the middle"),
        (np.abs(U), "U-shaped"),
        (-(U**2), "hump-shaped"),
        (U**3 - 2 * U, "rises, dips, then rises again"),
        (np.sin(3 * U), "wavy, with 4 turns"),
        (U + 0.06 * np.sin(20 * U), "rises in a straight line"),
    ],
)
def test_curve_shape(values, words):
    assert curve_shape(values).startswith(words)


def test_two_indices():
    added = link_shape(SimpleNamespace(n_components_=2, link_=lambda u: u[:, 0] + u[:, 1] ** 2), INDICES)
    assert added == "(index 1) rises in a straight line; (index 2) U-shaped: falls, then rises; their effects add up"
    product = link_shape(SimpleNamespace(n_components_=2, link_=lambda u: u.prod(axis=1)), INDICES)
    assert product == "(index 1) no steady trend; (index 2) no steady trend; the indices interact"


def test_classes():
    def model(classes, logits):
        return SimpleNamespace(
            n_components_=1, classes_=np.array(classes), link_=lambda u: special.softmax(logits(u), 1)
        )

    two, three = model(["a", "b"], lambda u: u * [0, 2]), model(["a", "b", "c"], lambda u: u * [1, 0, -1] + [0, 0.5, 0])
    assert link_shape(two, INDICES[:, :1]) == "log odds of 'b': rises in a straight line"
    assert link_shape(three, INDICES[:, :1]) == "the likeliest class is 'c', then 'b', then 'a'"
