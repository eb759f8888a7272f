"""R's objects keep the meaning that their attributes give them."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from steinindex._tables import ReadOptions, Roles, dataset_from, read_table

N = 12
x, y = np.random.default_rng(0).normal(size=(2, N))
ROWS = [f"s{row}" for row in range(N)]

# R's text serialisation, in which an object is its type and flags, its contents, and then its attributes.
LOGICAL, INTEGER, REAL, TEXT, LIST, RAW, S4, END = 10, 13, 14, 16, 19, 24, 25, 254
FUNCTION = [3 | 1024, 253, END, END]


def text(value):
    return [262153, len(value), value] if value is not None else [9, -1]


def pairs(members):
    return [word for name, value in members.items() for word in (2 | 1024, 1, *text(name), *value)] + [END]


def r(kind, values=(), **attributes):
    """The attribute `is_a` stands for class."""
    if kind == TEXT:
        body = [word for value in values for word in text(value)]
    elif kind == LIST:
        body = [word for value in values for word in value]
    else:
        body = ["NA" if value is None else value for value in values]
    flags = kind | 512 * bool(attributes) | 256 * ("is_a" in attributes)
    named = {"class" if name == "is_a" else name: value for name, value in attributes.items()}
    return [flags, *([] if kind == S4 else [len(values)]), *body, *(pairs(named) if named else [])]


def words(*values):
    return r(TEXT, values)


def members(*named, **attributes):
    return r(LIST, [value for _, value in named], names=words(*(name for name, _ in named)), **attributes)


def frame(*columns):
    return members(*columns, ("y", r(REAL, y)), is_a=words("data.frame"), **{"row.names": r(INTEGER, [None, -N])})


def matrix(values, **attributes):
    return r(REAL, values.ravel(order="F"), dim=r(INTEGER, values.shape), **attributes)


@pytest.fixture
def dataset(tmp_path):
    def dataset(objects, target="y", variable=None, **roles):
        path = Path(tmp_path, "t.RData")
        path.write_text("\n".join(map(str, ["RDA2", "A", 2, 262912, 131840, *pairs(objects), ""])), newline="\n")
        return dataset_from(
            read_table(path, ReadOptions(variable=variable, expected=(target,))), Roles(target, **roles)
        )

    return dataset


LABELS = r(REAL, [1, 8], names=words("never", "Don't know"))
NUMBERS = {
    "scale": (matrix(x[:, None], **{"scaled:center": r(REAL, [0])}), x),
    "hours": (r(REAL, 24 * x, is_a=words("difftime"), units=words("hours")), x),
    "weeks": (r(REAL, x, is_a=words("difftime"), units=words("weeks")), 7 * x),
    "integer64": (
        r(REAL, np.resize([7, 2**40, -(2**63)], N).view(float), is_a=words("integer64")),
        np.resize([7, 2**40, np.nan], N),
    ),
    "haven": (
        r(
            REAL,
            [1, 2, 3, 8, 50, -4] * 2,
            is_a=words("haven_labelled_spss", "haven_labelled"),
            labels=LABELS,
            na_values=r(REAL, [50]),
            na_range=r(REAL, [-9, -1]),
        ),
        [1, 2, 3, np.nan, np.nan, np.nan] * 2,
    ),
}


@pytest.mark.parametrize("kind", NUMBERS)
def test_columns_of_numbers(dataset, kind):
    column, expected = NUMBERS[kind]
    assert_allclose(dataset({"d": frame(("v", column)), "helper": FUNCTION}).encoded.v, expected)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (r(INTEGER, [1, 2, 3] * 4, levels=words("NA", "b", None), is_a=words("factor")), ["NA", "b", ""]),
        (r(LOGICAL, [1, 0, None] * 4), ["True", "False", ""]),
        (r(REAL, [1, 8, 1] * 4, is_a=words("haven_labelled"), labels=LABELS), ["never", "Don't know", "never"]),
    ],
)
def test_factors(dataset, column, expected):
    assert dataset({"d": frame(("v", column))}).encoded.v.astype(object).fillna("").tolist() == expected * 4


def test_repeated_names_and_matrices_keep_every_column(dataset):
    found = dataset({"d": frame(("a", r(REAL, x)), ("a", r(REAL, -x)), ("p", matrix(np.c_[2 * x, 3 * x])))})
    assert list(found.encoded) == ["a", "a.1", "p.1", "p.2"]
    assert_allclose(found.encoded, np.outer(x, [1, -1, 2, 3]))


def test_surv_is_an_outcome_and_no_covariate(dataset):
    names = r(LIST, [[END], words("time", "status")])
    surv = matrix(np.c_[np.abs(y), x > 0], dimnames=names, type=words("right"), is_a=words("Surv"))
    objects = {"d": frame(("x", r(REAL, x)), ("os", surv))}
    assert list(dataset(objects).encoded) == ["x"]
    assert dataset(objects, "os.time", event="os.status").y.tolist() == list(zip(x > 0, np.abs(y), strict=True))


def test_each_list_keeps_its_target(dataset):
    train, test = (members(("X", matrix(np.c_[x, y] * sign)), ("y", r(REAL, y * sign))) for sign in (1, -1))
    with pytest.raises(ValueError, match=r"'train\$X' and 'test\$X'.*--variable"):
        dataset({"train": train, "test": test})
    for variable in "train", "train$X":
        found = dataset({"train": train, "test": test, "y": r(REAL, x)}, variable=variable)
        assert_allclose(np.c_[found.encoded, found.y], np.c_[x, y, y])


def test_a_named_vector_is_matched_by_name(dataset):
    X = matrix(np.c_[x, x**2], dimnames=r(LIST, [words(*ROWS), words("a", "b")]))
    unrelated = r(REAL, [1, 2], names=words("a", "b"))
    assert_allclose(dataset({"X": X, "y": r(REAL, y[::-1], names=words(*ROWS[::-1])), "beta": unrelated}).y, y)
    with pytest.raises(ValueError, match="Most names"):
        dataset({"X": X, "y": r(REAL, y, names=words(*(f"t{row}" for row in ROWS)))})


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ({"m": r(S4, is_a=words("dgCMatrix")), "w": r(REAL, x), "y": r(REAL, y)}, "'m' .* R dgCMatrix"),
        ({"d": frame(("v", r(REAL, x, is_a=words("Period"))))}, "'v' is an R Period"),
        ({"d": frame(("v", r(LIST, [r(REAL, [1])] * N)))}, "'v' is an R list"),
        ({"d": frame(), "bytes": r(RAW, ["00"])}, "cannot be parsed"),
    ],
)
def test_other_objects_are_refused_by_name(dataset, objects, message):
    with pytest.raises(ValueError, match=message):
        dataset(objects)


def test_a_refused_column_can_be_dropped(dataset):
    columns = ("x", r(REAL, x)), ("v", r(REAL, x, is_a=words("Period")))
    assert_array_equal(dataset({"d": frame(*columns)}, drop=["v"]).encoded, np.c_[x])
