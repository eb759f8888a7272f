"""Tables as they are saved give the numbers that went into them, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import io as matlab
from scipy import sparse

from steinindex._scoring.memory import require_room_to_fit
from steinindex._tables import ReadOptions, Roles, Spelling, csv_text, dataset_from, read_table
from steinindex._tables.cells import quantity
from steinindex._tables.names import match_names, unique_names
from steinindex._tables.records import cells_of, records_in

N = 24
rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "dose": rng.normal(0, 2, N).round(2),
        "income": rng.normal(30_000, 8000, N).round(1),
        "city": np.resize(["Zürich", "New York", "Málaga", "Zürich"], N),
        "age": rng.integers(20, 80, N),
        "y": rng.normal(size=N).round(3),
    }
)
FEATURES = np.c_[FRAME.dose, FRAME.income, pd.get_dummies(FRAME.city), FRAME.age].astype(float)
CSV = FRAME.to_csv(index=False, lineterminator="\n")
HEADER, *ROWS = CSV.splitlines(keepends=True)
EUROPEAN = FRAME.to_csv(index=False, sep=";", decimal=",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, ReadOptions(**options))

    return read


def prepared(table, target="y", **roles):
    return dataset_from(table, Roles(target, **roles))


def numbers(frame):
    return np.hstack([pd.get_dummies(own) if own.dtype == "category" else own.to_frame() for _, own in frame.items()])


def assert_clean(dataset):
    assert_allclose(numbers(dataset.encoded), FEATURES, rtol=1e-12)
    assert_allclose(dataset.y, FRAME.y, rtol=1e-12)


def respelt(column, spell, **to_csv):
    return FRAME.assign(**{column: FRAME[column].map(spell)}).to_csv(index=False, **to_csv)


def with_cell(column, row, value):
    frame = FRAME.astype({column: object})
    frame.loc[row, column] = value
    return frame


SAVED = {
    "clean": CSV,
    "semicolons and decimal commas": EUROPEAN,
    "decimal commas in quotes": FRAME.to_csv(index=False, decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "bars": FRAME.to_csv(index=False, sep="|"),
    "aligned with spaces": FRAME.assign(city=FRAME.city.map('"{}"'.format)).to_string(index=False),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "spaces after commas": CSV.replace(",", ", "),
    "byte-order mark": CSV.encode("utf-8-sig"),
    "windows": EUROPEAN.replace("\n", "\r\n").encode("cp1252"),
    "excel's unicode text": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "old mac": CSV.replace("\n", "\r"),
    "title": "Trial 7, second arm\n\n" + CSV,
    "padded title": "Trial 7;;;;\n;;;;\n" + EUROPEAN,
    "export details": "Exported,2024-01-01\nRows,24\n" + CSV,
    "separator hint": "sep=;\n" + EUROPEAN,
    "group names": "in,in,in,in,out\n" + CSV,
    "units": "".join([HEADER, "mg,EUR,,years,score\n", *ROWS]),
    "remarks as wide as the table": '!Series_title,"A 5" disc\n!Sample_n,1,2,3,4\n' * 150 + CSV + "!table_end\n",
    "empty rows": "".join([HEADER, "\n", *ROWS[:3], ",,,,\n  \n", *ROWS[3:], ",,,,\n\n"]),
    "totals": CSV + f"{FRAME.dose.sum()},{FRAME.income.sum()},,{FRAME.age.sum()},{FRAME.y.sum()}\n",
    "means": FRAME.to_csv() + f"Mean,{FRAME.dose.mean():.2f},{FRAME.income.mean():.0f},,,{FRAME.y.mean():.3f}\n",
    "footer": CSV + "\nSource: our own\n",
    "trailing separator": CSV.replace("\n", ",\n"),
    "trailing separator in the data alone": HEADER + "".join(ROWS).replace("\n", ",\n"),
    "upper-case names": HEADER.upper() + "".join(ROWS),
    "mixed-case categories": CSV.replace("Zürich", " ZÜRICH", 2),
    "saved index": FRAME.to_csv(),
    "shuffled saved index": FRAME.set_axis(rng.permutation(N)).to_csv(),
    "r row names": FRAME.set_axis(range(1, N + 1)).to_csv(index_label=False, sep=" "),
    "identifiers": FRAME.assign(name=[f"n{i}" for i in range(N)], patient_id=np.arange(N) * 7 + 900).to_csv(
        index=False
    ),
    "thousands commas": respelt("income", "{:,}".format),
    "thousands points": respelt("income", lambda x: f"{x:_}".replace(".", ",").replace("_", "."), sep=";", decimal=","),
    "currency": respelt("income", "${:,}".format),
    "units in cells": respelt("dose", "{} mg".format),
    "typographic minus": CSV.replace("-", "−"),
    "accountants' negatives": respelt("dose", lambda x: f"({-x})" if x < 0 else x),
}


@pytest.mark.parametrize("form", SAVED)
def test_text_tables(read, form):
    assert_clean(prepared(read(SAVED[form])))


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed(read, suffix, module):
    packed = module.compress(EUROPEAN.encode())
    assert_clean(prepared(read(packed, f"table.csv.{suffix}")))
    with pytest.raises(ValueError, match="damaged"):
        read(packed[:-30], f"table.csv.{suffix}")


def test_zip_parquet_and_workbook(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "table.zip", "w") as archive:
        archive.writestr("table.csv", CSV)
    FRAME.astype({"city": "category", "age": "Int64"}).set_axis(pd.Index(np.arange(N) * 3, name="n")).to_parquet(
        tmp_path / "table.parquet"
    )
    with pd.ExcelWriter(tmp_path / "table.xlsx") as book:
        pd.DataFrame({"Read me": ["first"]}).to_excel(book, sheet_name="notes", index=False)
        FRAME.to_excel(book, sheet_name="all", index=False, startrow=2, startcol=1)
        FRAME[:9].to_excel(book, sheet_name="Few", index=False)
    for name in "table.zip", "table.parquet", "table.xlsx":
        assert_clean(prepared(read(None, name)))
    assert len(read(None, "table.xlsx", sheet="few").frame) == len(read(None, "table.xlsx", sheet="3").frame) == 9
    with pytest.raises(ValueError, match="Did you mean 'all'"):
        read(None, "table.xlsx", sheet="alll")


def test_other_sheets_are_offered_by_their_own_names(read, tmp_path):
    with pd.ExcelWriter(tmp_path / "table.xlsx") as book:
        for name in "first", "Profit and loss", "last":
            FRAME.to_excel(book, sheet_name=name, index=False)
    assert "--sheet chooses 'Profit and loss' or 'last'" in read(None, "table.xlsx").source


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.npy", "t.npz", "t.mat", "t.csv.gz", "t.csv.bz2", "t.zip"])
def test_file_of_another_kind_is_named(read, name):
    with pytest.raises(ValueError, match=name):
        read(CSV, name)


@pytest.mark.parametrize(
    "text", ["a,b\n1,2\n1,2\n1,2\n3,6\n", "a,b\n?,ND\n1,2\n3,4\n5,1\n", "a,b\nGood,1\nBad,2\nBad,3\nAverage,9\n"]
)
def test_rows_that_resemble_totals_or_units_stay(read, text):
    assert len(read(text).frame) == 4


def test_no_header(read):
    assert_clean(prepared(read("".join(ROWS)), "5"))
    assert_clean(prepared(read("".join(ROWS), names=tuple(FRAME))))
    assert_clean(prepared(read(EUROPEAN.split("\n", 1)[1]), "column5"))
    mixed = "".join(f'{dose}   {income} \t"{city}"  {age}\t{y}\n' for dose, income, city, age, y in FRAME.to_numpy())
    assert_clean(prepared(read(mixed, "table.data"), "5"))


@pytest.mark.parametrize("names", [range(8), range(850, 866, 2), ["y", *range(1990, 1997)]])
def test_numbers_as_names(read, names):
    table = read(pd.DataFrame(rng.normal(size=(10, 8)), columns=list(names)))
    assert list(table.frame.columns) == list(map(str, names))
    assert len(table.frame) == 10


def test_numpy_savetxt_header(read):
    text = io.StringIO()
    np.savetxt(text, FRAME[["dose", "y"]], header="dose y")
    assert_allclose(prepared(read(text.getvalue(), "table.txt")).y, FRAME.y)


def test_transpose(read):
    flipped = FRAME.set_axis([f"s{i}" for i in range(N)]).T
    assert_clean(prepared(read(flipped.to_csv(index_label="gene"), transpose=True)))
    numbered = flipped.set_axis(rng.permutation(N) * 3, axis=1)
    assert_clean(prepared(read(numbered.to_csv(index_label="gene"), transpose=True)))
    assert_clean(prepared(read(flipped.to_csv(header=False), transpose=True)))
    with pytest.raises(ValueError, match="--transpose"):
        prepared(read(flipped.to_csv()))


@pytest.mark.parametrize("word", ["", "NA", "?", "n/a", "NaN", "#DIV/0!", "-", "-999"])
def test_missing_values_are_gaps(read, word):
    dataset = prepared(read(with_cell("age", 0, word), spelling=Spelling(missing=("-999",))))
    assert np.argwhere(dataset.encoded.isna()).tolist() == [[0, 3]]
    for_components = prepared(read(with_cell("age", 0, word), spelling=Spelling(missing=("-999",))), None)
    assert for_components.encoded.age.iloc[0] == FRAME.age[1:].median()
    assert any("Filled 1 missing value" in note for note in dataset.notes)


def test_incomplete_rows(read):
    table = read(with_cell("age", 3, "NA").assign(y=FRAME.y.where(FRAME.index != 1)))
    assert_allclose(prepared(table).y, FRAME.y.drop(1))
    assert_allclose(numbers(prepared(table, incomplete="drop").encoded), np.delete(FEATURES, [1, 3], axis=0))
    with pytest.raises(ValueError, match="row 3 has no value of 'y'"):
        prepared(table, incomplete="refuse")


@pytest.mark.parametrize("row", [0, 5, N - 1])
@pytest.mark.parametrize("column", ["dose", "y"])
def test_stray_word_is_refused(read, column, row):
    with pytest.raises(ValueError, match=f"'{column}' should hold numbers, but row {row + 2} has 'oops'"):
        prepared(read(with_cell(column, row, "oops")))


def test_stray_word_can_be_overridden(read):
    frame = with_cell("age", 5, "oops")
    assert np.isnan(prepared(read(frame, spelling=Spelling(missing=("oops",)))).encoded.iloc[5, 3])
    assert "oops" in prepared(read(frame), categorical=["age"]).encoded.age.cat.categories
    assert prepared(read(frame), drop=["a*"]).preparer.columns == ["dose", "income", "city"]


REFUSED = {
    "row 4 has 'inf'": with_cell("dose", 2, "inf"),
    "in mg, but row 4 has '3 g'": with_cell("dose", 2, "3 g").replace({"dose": {x: f"{x} mg" for x in FRAME.dose}}),
    "--decimal": "a\ty\n" + "".join(f"1,{100 + i}\t{i * i}\n" for i in range(12)),
    "decimals or thousands": "a;y\n" + "".join(f"1.{100 + i};{i * i}\n" for i in range(12)),
    "Row 5 of .* has 4 cells": "".join([HEADER, *ROWS[:3], "1,2,Rome,3\n", *ROWS[3:]]),
    "Row 5 of .* has 6 cells": "".join([HEADER, *ROWS[:3], "1,2,Rome,Italy,3,4\n", *ROWS[3:]]),
    "quote": CSV.replace("New York", '"New York', 1),
    "one name short": "a,y\n" + "1,2,3\n1,4,5\n" * 6,
    "has 2 cells, where the table has 1": "y\n" + "".join(f"{i},{i % 7}\n" for i in range(12)),
    "no rows of data": HEADER,
    "is empty": "\n \n",
    "nothing to explain": FRAME.assign(y=1),
    "too many for classes": FRAME.assign(y=[f"n{i}" for i in range(N)]),
    "Did you mean 'yy'": FRAME.rename(columns={"y": "yy"}),
    "no columns left": FRAME[["y"]].assign(same=1),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(read, message):
    with pytest.raises(ValueError, match=message):
        prepared(read(REFUSED[message]))


def test_other_code_pages_on_request(read):
    table = read("доза,y\n1,2\n3,5\n".encode("cp1251"), encoding="cp1251")
    assert list(table.frame) == ["доза", "y"]


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m/%d/%y", "%d %b %Y", "%B %d, %Y"])
def test_dates(read, form):
    dates = pd.date_range("2024-01-02", periods=N, freq="5D")
    dataset = prepared(read(FRAME.assign(seen=dates.strftime(form))))
    assert_array_equal(dataset.encoded.seen, 19724 + 5 * np.arange(N))


def test_ambiguous_dates(read):
    frame = FRAME.assign(seen=[f"01/{1 + i % 12:02}/2024" for i in range(N)])
    with pytest.raises(ValueError, match="row 3 has '01/02/2024'.*--dates"):
        prepared(read(frame))
    assert np.diff(prepared(read(frame, spelling=Spelling(day_first=True))).encoded.seen[:2]) == 31
    with pytest.raises(ValueError, match="row 3 has '01/13/2024'"):
        prepared(read(FRAME.assign(seen=["13/01/2024", "01/13/2024"] * (N // 2))))


@pytest.mark.parametrize(
    "levels",
    [
        ["AA", "Aa", "aa"],
        ["1st", "2nd", "3rd"],
        ["+", "-", "None"],
        ["0-9", "10-19", "20+"],
        ["<18", "18-65", ">65"],
        ["ND", "NY", "SD"],
    ],
)
def test_categories_stay_apart(read, levels):
    dataset = prepared(read(FRAME.assign(city=np.resize(levels, N))))
    assert dataset.preparer.levels == {"city": sorted(levels)}


def test_task_follows_the_target(read):
    table = read(FRAME.assign(flag=np.resize([0, 1], N), grade=np.resize([1, 2, 3], N)))
    assert [prepared(table, name).classify for name in ("y", "city", "flag", "grade")] == [False, True, True, False]
    assert prepared(table, "grade", task="classification").classify
    assert not prepared(table, "flag", task="regression").classify


def test_roles_are_not_covariates_unless_kept(read):
    table = read(FRAME.assign(id=np.arange(N) + 500))
    assert prepared(table, weights="age", groups="city").preparer.columns == ["dose", "income"]
    assert prepared(table, only=["dose"], keep=["id"]).preparer.columns == ["dose", "id"]
    assert prepared(table, always_include=["city"]).always_include == ("city",)
    with pytest.raises(ValueError, match="'dose' should hold numbers of 0 or more"):
        prepared(table, weights="dose")


def test_preparer_on_new_frames(read):
    preparer = prepared(read(CSV)).preparer
    assert_allclose(numbers(preparer.transform(FRAME.iloc[:, ::-1].rename(columns=str.upper))), FEATURES)
    assert_allclose(numbers(preparer.transform(pl.from_pandas(FRAME))), FEATURES)
    preparer = preparer.set_params(numeric=True).fit(FRAME)
    assert_allclose(preparer.transform(FRAME), FEATURES)
    with pytest.warns(UserWarning, match="'Rome'"):
        assert_allclose(preparer.transform(FRAME[:1].assign(city="Rome")).iloc[0, 2:5], [0.25, 0.25, 0.5])
    with pytest.raises(ValueError, match="'dose' and 'age'"):
        preparer.transform(FRAME.drop(columns=["dose", "age"]))


@pytest.mark.parametrize("names", [[f"s{i}" for i in range(N)], 100 + 3 * np.arange(N)])
def test_target_file_is_matched_by_name(read, names):
    frame = FRAME.assign(sample=names)[["sample", *FRAME]]
    targets = frame[["sample", "y"]].sample(frac=1, random_state=0)
    assert_clean(dataset_from(read(frame.drop(columns="y")), Roles(), read(targets, "y.csv")))
    fewer = dataset_from(read(frame.drop(columns="y")), Roles(), read(targets.drop(4), "y.csv"))
    assert_allclose(fewer.y, FRAME.y.drop(4))


def test_slips_with_a_target_file_say_what_to_do(read):
    names = [f"S{i}" for i in range(N)]
    genes = pd.DataFrame(np.arange(5.0 * N).reshape(5, N), columns=names).assign(gene=list("abcde"))[["gene", *names]]
    patients = pd.DataFrame({"sample": names, "y": FRAME.y, "weight": np.arange(N)})
    with pytest.raises(ValueError, match="Give --transpose"):
        dataset_from(read(genes), Roles(target="y"), read(patients, "y.csv"))
    X = FRAME.drop(columns="y").assign(sample=names)
    with pytest.raises(ValueError, match="Give it as --target-file"):
        dataset_from(read(X), Roles(), read(patients, "y.csv"))
    kept = dataset_from(read(X), Roles(target="y", always_include=["weight"]), read(patients[::-1], "y.csv"))
    assert_allclose(kept.encoded["weight"], patients.weight)
    notes = dataset_from(read(X), Roles(target="y"), read(patients, "y.csv")).notes
    assert any(note.startswith("Did not use 'weight' ") for note in notes)


def test_target_file_by_order(read):
    X = FRAME.drop(columns="y")
    for header in True, False:
        assert_clean(dataset_from(read(X), Roles(), read(FRAME.y.to_csv(index=False, header=header), "y.csv")))
        labels = read(FRAME.city.to_csv(index=False, header=header), "y.txt")
        assert_array_equal(dataset_from(read(X), Roles(), labels).y, FRAME.city)
    with pytest.raises(ValueError, match="24 rows but .* has 23"):
        dataset_from(read(X), Roles(), read(FRAME[["y"]][1:], "y.csv"))
    named = X.assign(name=[f"a{i}" for i in range(N)]), FRAME[["y"]].assign(name=[f"b{i}" for i in range(N)])
    with pytest.raises(ValueError, match="Most names"):
        dataset_from(read(named[0]), Roles(), read(named[1], "y.csv"))


def test_arrays(read, tmp_path):
    X, y = rng.normal(size=(N, 3, 4)), FRAME.y.to_numpy()
    np.savez(tmp_path / "both.npz", X=X, y=y)
    np.savez(tmp_path / "flat.npz", X=X[:, 0], y=y, other=-y, feature_names=list("abcd"))
    np.save(tmp_path / "X.npy", X)
    np.save(tmp_path / "y.npy", y)
    matlab.savemat(tmp_path / "last.mat", {"stimuli": np.moveaxis(X, 0, -1), "y": y, "rate": 60})
    matlab.savemat(tmp_path / "sparse.mat", {"X": sparse.csc_array(X[:, 0]), "y": y})
    for dataset in (
        prepared(read(None, "both.npz")),
        prepared(read(None, "last.mat", transpose=True)),
        dataset_from(read(None, "X.npy"), Roles(), read(None, "y.npy")),
    ):
        assert_array_equal(dataset.encoded, X)
        assert_array_equal(dataset.y, y)
    assert prepared(read(None, "flat.npz")).preparer.columns == list("abcd")
    assert_array_equal(prepared(read(None, "sparse.mat")).encoded.toarray(), X[:, 0])
    with pytest.raises(ValueError, match="--transpose"):
        read(None, "last.mat", expected=("y",))


def test_jobs_beyond_memory_are_refused(read, monkeypatch):
    table = read(pd.DataFrame({"name": [f"n{i}" for i in range(3000)], "y": rng.normal(size=3000)}))
    narrow = read(pd.DataFrame(rng.normal(size=(3000, 2)), columns=["x", "y"]), "narrow.csv")
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=200_000))
    with pytest.raises(MemoryError, match="needs about.*'name' alone has 3,000 categories"):
        require_room_to_fit(prepared(table, keep=["name"]))
    with pytest.raises(MemoryError, match="simple fit to 3,000 rows needs about \\d\\.\\d MB"):
        require_room_to_fit(prepared(narrow))
    with pytest.raises(MemoryError, match="Reading .* needs about"):
        read(None)
    with pytest.raises(MemoryError, match="needs more than"):
        read(gzip.compress(CSV.encode() * 100), "table.csv.gz")


@pytest.mark.parametrize("code", [-9, -99, -999, -999.9, 999, 9999, -1e30, -32768])
@pytest.mark.parametrize("values", [FRAME.y, pd.Series(np.resize([1, 2], N))], ids=["amounts", "classes"])
def test_codes_in_the_target_are_missing(read, code, values):
    table = read(FRAME.assign(y=values.where(FRAME.index % 10 > 0, code)))
    dataset = prepared(table)
    assert_allclose(dataset.y, values[FRAME.index % 10 > 0])
    assert dataset.classify == (values.nunique() == 2)
    assert f"Took {code:g} in 'y' for missing" in dataset.notes[0]
    assert len(prepared(table, keep_codes=True).y) == N


def test_several_codes_and_other_far_values(read):
    assert len(prepared(read(FRAME.assign(y=[97, 97, 98, 99, 99, *np.resize([1, 2, 3], N - 5)]))).y) == N - 5
    assert len(prepared(read(FRAME.assign(y=[-999, -999, *FRAME.income[2:]]))).y) == N - 2
    named = prepared(read(FRAME.assign(y=[500, 500, *FRAME.y[2:]])))
    assert (len(named.y), named.notes[0][:17]) == (N, "500 recurs in 'y'")


@pytest.mark.parametrize(
    "values", [range(10), [0, 9], [-1, 0, 1], [0, 0, 0, 700, 710], [60, 80, 95, 99], [-9, -4, 0, 3], [0, 1, 2, 9, 14]]
)
def test_real_values_are_not_codes(read, values):
    dataset = prepared(read(FRAME.assign(y=np.resize(values, N))))
    assert len(dataset.y) == N
    assert not any("--missing" in note for note in dataset.notes)


def test_percentages_are_fractions(read):
    shares = np.arange(N) * 2 + 20
    percentages, fractions, points = (
        FRAME.assign(age=own) for own in ([f"{s}%" for s in shares], shares / 100, shares)
    )
    for fitted in percentages, fractions:
        preparer = prepared(read(fitted)).preparer
        for new in percentages, fractions:
            assert_allclose(preparer.transform(new).age, shares / 100)
    for fitted, new in (percentages, points), (points, percentages):
        with pytest.raises(ValueError, match="'age' .* hundredfold"):
            prepared(read(fitted)).preparer.transform(new)
    with pytest.raises(ValueError, match="numbers in %, but row 2 has '20'"):
        prepared(read(percentages.assign(age=["20", *percentages.age[1:]])))


@pytest.mark.parametrize("form", ["%d/%m/%y", "%d-%b-%y", "%d.%m.%y 00:00"])
@pytest.mark.parametrize("years", [(1968, 1977), (1925, 1995), (1995, 2010), (2026, 2045)])
def test_two_digit_years_stay_together(read, form, years):
    dates = pd.to_datetime([f"{year}-12-25" for year in np.linspace(*years, N).astype(int)])
    days = (dates - pd.Timestamp(0)).days
    dataset = prepared(read(frame := FRAME.assign(born=dates.strftime(form))))
    assert_array_equal(dataset.encoded.born, days)
    for preparer in dataset.preparer, prepared(read(FRAME.assign(born=dates))).preparer:
        assert [preparer.transform(frame.iloc[[row]]).born.item() for row in (0, -1)] == [days[0], days[-1]]
    assert prepared(read(frame, spelling=Spelling(first_year=1800))).encoded.born.max() < -25_000


@pytest.mark.parametrize("codes", [["Transform:,5,2,5"], ["factors,1,0,1", "transform,5,2,5"]])
@pytest.mark.parametrize("form", ["%m/%d/%Y", "%Y%m", "%b %Y"])
def test_rows_of_codes_below_the_header(read, codes, form):
    frame = FRAME[["dose", "income", "y"]].set_axis(pd.date_range("1990", periods=N, freq="MS").strftime(form))
    header, *rows = frame.to_csv(index_label="month").splitlines()
    assert_allclose(prepared(read("\n".join([header, *codes, *rows])), drop=["month"]).y, FRAME.y)
    if len(codes) == 1:
        flipped = "\n".join(",".join(line.split(",")[::-1]) for line in [header, *codes, *rows])
        assert_allclose(prepared(read(flipped), drop=["month"]).y, FRAME.y)


@pytest.mark.parametrize("name", ["table.csv", "table.parquet"])
def test_long_identifiers_stay_distinct(read, tmp_path, name):
    keys = pd.array([None, *(2**60 + np.arange(1, N))], "Int64")
    frame = FRAME.assign(key=keys)[["key", *FRAME]]
    for own, path in (frame.drop(columns="y"), name), (frame[["key", "y"]].assign(set=keys)[:0:-1], f"y{name}"):
        if name.endswith("csv"):
            own.to_csv(tmp_path / path, index=False)
        else:  # as another program writes it, without a note of pandas' types
            pl.from_pandas(own).write_parquet(tmp_path / path)
    dataset = dataset_from(read(None, name), Roles("y", groups="set"), read(None, f"y{name}"))
    assert_allclose(dataset.y, FRAME.y[1:])
    assert list(dataset.identifiers) == list(dataset.groups) == [str(key) for key in keys[1:]]


@pytest.mark.parametrize("form", [str, lambda text: text.replace(",", ";").replace(".", ",").replace("n,d,", "n.d.")])
@pytest.mark.parametrize("word", ["<LOD", "ND", "n.d.", "BDL", "< LOQ", "not detected"])
def test_values_beyond_a_detection_limit(read, word, form):
    measured = 1 + np.arange(N - 5) / 4
    frame = FRAME.assign(lead=[word, "<0.44", "< 0.6", ">50", word, *measured])
    dataset = prepared(read(form(frame.to_csv(index=False))))
    assert_allclose(dataset.encoded.lead, [0.22, 0.22, 0.3, 50, 0.22, *measured])
    assert any("'lead'" in note and "half of the limit" in note for note in dataset.notes)
    new = dataset.preparer.transform(FRAME[:2].assign(lead=[word, "9"], age=["70", word]))
    assert (new.lead[0], new.age[1]) == (0.22, FRAME.age.min())
    assert_allclose(prepared(read(frame), "lead").y, dataset.encoded.lead)
    assert prepared(read(frame, spelling=Spelling(missing=(word,)))).encoded.lead.isna().sum() == 2


def test_a_column_that_is_mostly_undetected(read):
    assert_allclose(prepared(read(FRAME.assign(lead=["ND"] * (N - 2) + [4, 6]))).encoded.lead[-3:], [2, 4, 6])


@pytest.mark.parametrize("years", [[2018, 2019, 2020, 2021], [2020, 1990], range(1960, 2020)])
def test_years_as_names_after_text_columns(read, years):
    values = rng.normal(100, 9, (N, len(years))).round(2)
    values[0, 1:] = np.nan
    texts = pd.DataFrame({"Country": [f"Land {i}, Rep." for i in range(N)], "Series": "GDP (US$)", "Code": "NY"})
    table = texts.join(pd.DataFrame(values, columns=list(years))).to_csv(index=False, quoting=csv.QUOTE_ALL)
    text = '"Source","Ours",\n\n"Updated","2024-01-01",\n\n' + "".join(f"{row},\n" for row in table.splitlines())
    dataset = prepared(read(text), str(years[0]))
    assert_array_equal(np.c_[dataset.y, dataset.encoded], values)


@pytest.mark.parametrize(
    "choice", [{"samples": ["LFQ intensity *"]}, {"drop": ["Score,Peptides*", "reverse"]}], ids=["samples", "drop"]
)
@pytest.mark.parametrize("prefix", ["", "LFQ intensity "])
def test_samples_among_annotations(read, choice, prefix):
    names, values = [f"S_{i}" for i in range(N)], rng.normal(size=(5, N)).round(3)
    frame = pd.DataFrame({"Entrez": [7157, 672, 675, 1956, 4609], "Score": 1.5, "Peptides S_0": 3})
    frame = frame.join(pd.DataFrame(values, columns=names).add_prefix("LFQ intensity ")).assign(Reverse="+")
    targets = read(pd.DataFrame({"run": [prefix + name for name in names], "y": FRAME.y})[::-1], "y.csv")
    table = read(frame, transpose=True, **choice)
    dataset = dataset_from(table, Roles(drop=[*choice.get("drop", []), "4609"]), targets)
    assert list(dataset.encoded) == ["7157", "672", "675", "1956"]
    assert_allclose(np.c_[dataset.encoded, dataset.y], np.c_[values[:4].T, FRAME.y])
    with pytest.raises(ValueError, match="--samples: no column .* 'iBAQ"):
        read(frame, transpose=True, samples=["iBAQ *"])


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text('a=1,"\r\n', min_size=1, max_size=5), min_size=2, max_size=4))
def test_no_text_starts_a_row_or_a_formula(texts):
    written = csv_text(pd.DataFrame({texts[0]: texts, "value": 1.5}))
    rows = list(csv.reader(io.StringIO(written, newline="")))
    assert [cells[0].removeprefix("'") for cells in rows] == [texts[0], *texts]
    assert not any(cell.startswith("=") for cells in rows for cell in cells)


def test_formulas_stay_text():
    frame = pd.DataFrame({"=name": ["=1+1", "@SUM(A1)", "-a", "-5", "plain"], "value": -1.5})
    again = pd.read_csv(io.StringIO(csv_text(frame)))
    assert list(again["'=name"]) == ["'=1+1", "'@SUM(A1)", "'-a", "-5", "plain"]
    assert (again.value == -1.5).all()


@settings(derandomize=True, deadline=None)
@given(st.floats(-1e12, 1e12), st.sampled_from([",.", ".,", " ,", "'.", "\xa0,"]))
def test_any_grouping_gives_the_number(value, marks):
    text = f"{value:,.4f}".translate(str.maketrans(",.", marks))
    assert quantity(text, Spelling(decimal=marks[1])) == (float(f"{value:.4f}"), "", "")


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["a", "A", "a.1", "", "column1", "b_c", "b c"]), min_size=1, max_size=7))
def test_no_two_names_share_a_column(cells):
    names = unique_names(cells)
    assert len(set(names)) == len(cells)
    found = match_names(names, unique_names(name.upper() for name in names[1:]))
    assert len(set(found.values())) == len(found)


@pytest.mark.parametrize("gap", ["1.5", "NA"])
@pytest.mark.parametrize("separator", [",", "\t"])
def test_wide_tables_are_read_as_narrow_ones(read, gap, separator):
    frame = pd.DataFrame(rng.normal(size=(12, 400)).round(3)).add_prefix("g").astype({"g7": object}).copy()
    frame.loc[9, "g7"] = gap
    frame.insert(0, "code", [f"{i:03}" for i in range(12)])
    frame.insert(3, "kind", ['a, "b"', "NA", "c"] * 4)
    frame["key"] = (2**60 if separator == "," else 0) + np.arange(12)
    wide, narrow = (
        read(own.to_csv(index=False, sep=separator), verbatim=("code",)).frame
        for own in (frame, frame.iloc[:, [*range(20), -1]])
    )
    assert list(wide) == list(frame)
    pd.testing.assert_frame_equal(wide[list(narrow)], narrow, check_dtype=False)
    assert (wide.code.tolist(), wide.key.tolist()) == (frame.code.tolist(), frame.key.tolist())
    assert_allclose(wide.g399, frame.g399)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text('a1,, "\n\n', max_size=30), st.sampled_from(", "))
def test_counted_cells_are_those_that_a_parser_finds(text, separator):
    lines = [own.strip() + "\n" if separator == " " else own for own in text.splitlines(keepends=True)]
    rows = enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), 1)
    expected = [(number, len(cells), cells) for number, cells in rows if "".join(cells).strip()]
    records = records_in(lines, separator, "table.csv")
    assert [(own.number, own.length, cells_of(own, lines, separator)) for own in records] == expected


def test_written_values_come_back(monkeypatch):
    monkeypatch.setattr("steinindex._tables.writing.CELLS_AT_ONCE", 8)
    frame = pd.DataFrame(
        {"x": [1 + 2**-40, np.nan, 2**-20, -np.inf, 2], "a,b": ['say "1,2"', None, "two\nlines", "x", "x"]}
    )
    frame = frame.assign(n=2**60 + np.arange(5), flag=frame.x > 0)
    for own in frame, frame[["x"]]:
        pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(csv_text(own))), own, check_exact=True)
