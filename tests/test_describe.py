"""Known curves get the right words, and noise gets none."""

import numpy as np
import pytest

from steinindex import IndexClassifier, IndexRegressor, summary
from steinindex._analysis.shapes import Curve, curve_shape

U = np.linspace(-2, 2, 41)


def words_for(values, error=0.0):
    return curve_shape(Curve(values, error**2 * np.eye(len(values))))


def link_words(model, X, y):
    text = " ".join(str(summary(model.fit(X, y), X, y)).split())
    return text.split("Link: ")[1].split(".")[0]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (0 * U + 3, "no clear trend"),
        (1e-9 * U + 5, "rises, with no clear bend"),
        (-U, "falls, with no clear bend"),
        (np.exp(U), "rises ever faster"),
        (np.exp(-U), "falls ever more slowly"),
        (np.log(U + 2.5), "rises ever more slowly"),
        (np.tanh(2 * U), "S-shaped: rises"),
        (U**3, "rises, slowest in the middle"),
        (np.abs(U), "U-shaped"),
        (-(U**2), "hump-shaped"),
        (np.interp(U, [-2, -1, 2], [0.06, 0, 0.5]), "falls a little, then rises"),
        (U**3 - 2 * U, "rises, dips, then rises again"),
        (np.sin(3 * U), "wavy, with 4 turns"),
        (U + 0.06 * np.sin(20 * U), "rises, with no clear bend"),
    ],
)
def test_curve_shape(values, words):
    assert words_for(values).startswith(words)


def test_words_fade_as_the_errors_grow():
    tick = np.interp(U, [-2, -1, 2], [0.4, 0, 1])
    found = [words_for(tick, error) for error in (0.01, 0.12, 0.22, 0.3)]
    assert found == ["U-shaped: falls, then rises", "rises ever faster", "rises, with no clear bend", "no clear trend"]


def test_two_indices():
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(800, 2)), 0.3 * rng.normal(size=800)
    model = IndexRegressor(2, additive=False, loss="squared_error")
    added = link_words(model, X, 3 * X[:, 0] + X[:, 1] ** 2 + noise)
    assert all(words in added for words in ("rises, with no clear bend", "U-shaped"))
    assert "interact" not in added
    assert link_words(model, X, (X[:, 0] + 2) * np.tanh(X[:, 1]) + noise).endswith("the indices interact")


def test_classes():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 1))
    latent = 3 * X[:, 0] + rng.logistic(size=600)
    two, three = np.where(latent > 0, "b", "a"), np.array(list("cba"))[np.digitize(latent, [-2, 2])]
    assert link_words(IndexClassifier(), X, two) == "log odds of 'b': rises, with no clear bend"
    assert link_words(IndexClassifier(1), X, three) in [
        f"the likeliest class is '{a}', then 'b', then '{b}'" for a, b in ("ac", "ca")
    ]
