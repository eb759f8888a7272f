"""What a file says of its values reaches the fit, and new rows are read as the fitted ones were."""

import datetime
import io
from pathlib import Path

import anndata
import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import io as matlab
from scipy import sparse

from steinindex import IndexSurvival, load, save
from steinindex._cli import main
from steinindex._tables import ReadOptions, Roles, Spelling, dataset_from, read_table

N = 60
rng = np.random.default_rng(0)
x, noise = rng.normal(size=N).round(3), 0.01 * rng.normal(size=N)
FRAME = pd.DataFrame({"x": x, "y": x + noise})
HOURS = np.linspace(1.5, 90, N)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dataset(name, target="y", options=None, beside=None, **roles):
    second = beside and read_table(Path(beside), ReadOptions())
    return dataset_from(read_table(Path(name), options or ReadOptions()), Roles(target, **roles), second)


def fit(line):
    assert main(f"fit {line} --link linear --structure dense --folds 0 --independent --out fit".split()) == 0


@pytest.fixture
def predict(capsys):
    def predict(line):
        capsys.readouterr()
        status, (out, error) = main(f"predict fit {line}".split()), capsys.readouterr()
        return error if status else pd.read_csv(io.StringIO(out))

    return predict


def write_sheets(name, **sheets):
    with pd.ExcelWriter(name) as book:
        for sheet, frame in sheets.items():
            frame.to_excel(book, sheet_name=sheet, index=False)


def test_the_sheet_is_remembered(predict):
    write_sheets("t.xlsx", raw=10 * FRAME, clean=FRAME)
    fit("t.xlsx --target y --sheet 2")
    write_sheets("moved.xlsx", raw=10 * FRAME, other=-FRAME, clean=FRAME)
    write_sheets("one.xlsx", Sheet1=FRAME)
    write_sheets("two.xlsx", a=FRAME, b=FRAME)
    for line in "t.xlsx", "moved.xlsx", "one.xlsx", "two.xlsx --sheet b":
        assert_allclose(predict(line).prediction, x, atol=0.05)
    assert "fitted to sheet 'clean'" in predict("two.xlsx")


def write_cells(name, X, genes, layers=None, **columns):
    cells = pd.DataFrame(columns, pd.Index([f"cell{row}" for row in range(N)], object))
    anndata.AnnData(X, cells, pd.DataFrame(index=pd.Index(genes, object)), layers=layers).write_h5ad(name)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_the_layer_is_remembered(predict, form):
    counts = rng.poisson(3, (N, 2)).astype(float)
    write_cells("t.h5ad", form(np.log1p(counts)), ["a", "b"], {"counts": form(counts)}, y=counts[:, 0] + noise)
    fit("t.h5ad --target y --variable counts")
    assert_allclose(predict("t.h5ad").prediction, counts[:, 0], atol=0.05)
    write_cells("bare.h5ad", form(counts), ["a", "b"])
    assert "fitted to 'counts'" in predict("bare.h5ad")
    assert_allclose(predict("bare.h5ad --variable X").prediction, counts[:, 0], atol=0.05)


def test_an_obs_column_and_a_gene_may_share_a_name():
    genes = rng.normal(size=(N, 3))
    write_cells("t.h5ad", genes, ["CD4", "age", "b"], CD4=x, age=HOURS)
    found = dataset("t.h5ad", "CD4", adjust_for=["age"])
    assert_array_equal(np.c_[found.y, found.encoded], np.c_[x, genes, HOURS])
    assert found.adjust_for == ("obs.age",)


def test_the_code_page_and_the_decimal_mark_are_remembered(predict):
    frame = pd.DataFrame({"доза": 1000 * x + 0.5, "w": HOURS, "y": FRAME.y})
    frame.to_csv("t.tsv", sep="\t", decimal=",", index=False, encoding="cp1251")
    fit("t.tsv --target y --encoding cp1251")
    Path("new.tsv").write_text("доза\tw\n1.200\t3\n2.400\t4\n", "cp1251")
    Path("new.csv").write_text("доза,w\n1.200,3\n2.400,4\n", "utf-8")
    assert_allclose(predict("new.tsv").prediction, [1.2, 2.4], atol=0.05)
    assert_allclose(predict("new.csv").prediction, [0, 0], atol=0.05)


def write_labelled(name, frame, **labels):
    write = pyreadstat.write_dta if name.endswith("dta") else pyreadstat.write_sav
    write(frame, name, variable_value_labels=labels)


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_codes_and_labels_are_read_as_fitted(predict, suffix):
    arms, scale = {1: "drug", 2: "sham", 3: "none"}, {1: "never", 7: "always", -9: "Refused"}
    frame = pd.DataFrame({"arm": np.resize([1, 2, 3], N), "often": np.resize(np.arange(1, 8), N)})
    frame["y"] = frame.arm.map({1: 10, 2: 0, 3: 20}) + frame.often + noise
    write_labelled(f"t.{suffix}", frame, arm=arms, often=scale)
    fit(f"t.{suffix} --target y")
    new = pd.DataFrame({"arm": [1, 2, 4, 3], "often": [1, 7, 7, -9]})
    expected = [11, 7, 17, 20 + frame.often.mean()]
    write_labelled(f"new.{suffix}", new, arm=arms, often=scale)
    write_labelled(f"recoded.{suffix}", new.assign(arm=[3, 1, 4, 2]), arm={3: "drug", 1: "sham", 2: "none"})
    new.to_csv("new.csv", index=False)
    for name in f"new.{suffix}", f"recoded.{suffix}", "new.csv":
        assert_allclose(predict(name).prediction, expected, atol=0.1)
    assert_allclose(load("fit").predict(new.drop(2)), np.delete(expected, 2), atol=0.1)


def test_a_factor_that_was_fitted_by_its_codes_keeps_them(predict):
    frame = pd.DataFrame({"arm": np.resize([1, 2, 3], N), "y": np.resize([5, 0, 9], N) + noise})
    frame.to_csv("t.csv", index=False)
    fit("t.csv --target y --categorical arm")
    write_labelled("new.dta", frame[:3], arm={1: "drug", 2: "sham", 3: "none"})
    assert_allclose(predict("new.dta").prediction, [5, 0, 9], atol=0.05)


@pytest.mark.parametrize(
    ("values", "kept", "absent"),
    [
        (range(1, 8), {1: "Very unsure", 7: "Very sure"}, {-9: "Refused", 8: "Don't know"}),
        (range(1, 6), {1: "gar nicht", 5: "sehr"}, {-1: "keine Angabe", 8: "weiß nicht"}),
        (range(-3, 4), {-3: "left", 3: "right"}, {99: "No answer"}),
        ([0, 20, 30, 40, 50, 95], {0: "No missing days", 95: "95 or older"}, {998: "ne sait pas"}),
    ],
)
def test_labelled_codes_among_numbers(values, kept, absent):
    column = np.resize([*values, *absent], N)
    write_labelled("t.sav", FRAME.assign(q=column), q=kept | absent)
    assert_array_equal(dataset("t.sav").encoded.q, np.where(np.isin(column, list(absent)), np.nan, column))
    assert_array_equal(dataset("t.sav", "q").y, column[~np.isin(column, list(absent))])
    assert_array_equal(dataset("t.sav", options=ReadOptions(keep_codes=True)).encoded.q, column)


def test_one_unlabelled_code_leaves_a_factor_a_factor():
    labels = {1: "poor", 2: "fair", 3: "good", 9: "Refused"}
    write_labelled("t.dta", FRAME.assign(q=np.resize([1, 2, 3, 4, 9], N)), q=labels)
    assert list(dataset("t.dta").encoded.q[:5]) == ["poor", "fair", "good", "4", "Refused"]
    assert_array_equal(dataset("t.dta", "q", task="regression").y, np.resize([1, 2, 3, 4], 48))


def test_missing_code_in_statas_floats():
    FRAME.mask(np.eye(N, 2, dtype=bool), 99.9).astype("float32").to_stata("t.dta", write_index=False)
    found = dataset("t.dta", options=ReadOptions(spelling=Spelling(missing=("99.9",))), keep_codes=True)
    assert_allclose(found.encoded.x, [np.nan, *x[2:]], rtol=1e-6)


def write_hours(name, form):
    if name.endswith("xlsx"):
        book = openpyxl.Workbook()
        book.active.append(["stay", "y"])
        for row, cells in enumerate(zip(HOURS / 24, FRAME.y, strict=True), 2):
            book.active.append(cells)
            book.active.cell(row, 1).number_format = form
        book.save(name)
    elif name.endswith("csv"):
        texts = [f"{int(hours)}:{round(hours % 1 * 60):02}:00" for hours in HOURS]
        FRAME.assign(stay=texts).to_csv(name, index=False)
    elif name.endswith("parquet"):
        FRAME.assign(stay=pd.to_timedelta(HOURS, unit="h")).to_parquet(name)
    else:
        write = pyreadstat.write_sav if name.endswith("sav") else pyreadstat.write_xport
        write(FRAME.assign(stay=3600 * HOURS), name, variable_format={"stay": form})


@pytest.mark.parametrize(
    ("name", "form"),
    [("t.xlsx", "[h]:mm:ss"), ("t.xlsx", "h:mm"), ("t.sav", "TIME11.2"), ("t.sav", "DTIME11"), ("t.xpt", "TIME8.")]
    + [("t.csv", ""), ("t.parquet", "")],
)
def test_durations_are_days(name, form):
    write_hours(name, form)
    assert_allclose(dataset(name).encoded.stay, HOURS / 24)
    assert_allclose(dataset(name, "stay").y, HOURS / 24)


def test_parquet_keeps_its_categories_and_its_columns():
    Path("runs/run=3").mkdir(parents=True)
    frame = FRAME.assign(site=pd.Categorical(np.resize([10, 20, 35], N)), run=HOURS)
    frame.to_parquet("runs/run=3/part.parquet")
    for name in "runs", "runs/run=3", "runs/run=3/part.parquet":
        found = dataset(name)
        assert found.preparer.levels == {"site": ["10", "20", "35"]}
        assert_array_equal(found.encoded.run, HOURS)
    FRAME.assign(year=pd.array(np.resize([2020, 2021, None], N), "Int64")).to_parquet("years", partition_cols=["year"])
    assert dataset("years").encoded.year.fillna(0).value_counts().to_dict() == {2020: 20, 2021: 20, 0: 20}


@pytest.mark.parametrize(
    ("log", "kind"), [("_delta_log/0.json", "Delta Lake"), ("metadata/v1.metadata.json", "Iceberg")]
)
@pytest.mark.parametrize("folder", ["lake", "lake/data"])
def test_tables_with_a_log_are_refused(log, kind, folder):
    for file in Path("lake", log), Path("lake/data/part.parquet"):
        file.parent.mkdir(parents=True)
        FRAME.to_parquet(file)
    with pytest.raises(ValueError, match=f"^{folder} holds .* {kind}"):
        dataset(folder)


ARFF = """@RELATION r
@attribute 'home town' {Bonn, 'New York', "l'Aquila, IT", Köln}
@attribute\tseen date "dd/MM/yyyy"
@attribute y integer % a remark
@data
Bonn,02/01/1970,1.5
'New York', '03/01/1970', 2
% between rows
"l'Aquila, IT",?,3
'l\\'Aquila, IT',01/02/1970,4
Köln\t05/01/1970\t5
"""


def test_arff_quotes_only_where_needed():
    Path("t.arff").write_text(ARFF, "utf-8")
    found = dataset("t.arff", keep=["home town"])
    assert list(found.encoded["home town"]) == ["Bonn", "New York", "l'Aquila, IT", "l'Aquila, IT", "Köln"]
    assert_array_equal(np.c_[found.encoded.seen, found.y].T, [[1, 2, np.nan, 31, 4], [1.5, 2, 3, 4, 5]])


@pytest.mark.parametrize(
    ("row", "cause"), [("Bonn,?,1,{5}", "row weight"), ("Bonn,?,1,7", "4 values for 3"), ("{0 Bonn, 2 1}", "sparse")]
)
def test_arff_loses_no_field(row, cause):
    Path("t.arff").write_text(ARFF + row, "utf-8")
    with pytest.raises(ValueError, match=f"^Line 12 of t.arff .*{cause}"):
        dataset("t.arff")


def test_a_matlab_struct_is_not_passed_over_for_a_vector():
    matlab.savemat("t.mat", {"data": {"X": np.c_[x, HOURS]}, "w": HOURS, "y": x})
    with pytest.raises(ValueError, match="'data' .* MATLAB struct"):
        dataset("t.mat")
    matlab.savemat("t.mat", {"settings": {"rate": 2}, "fea": np.c_[x, HOURS], "y": x})
    assert_array_equal(dataset("t.mat").encoded, np.c_[x, HOURS])


def survival(**status):
    FRAME.assign(y=HOURS, **{name: np.resize(codes, N) for name, codes in status.items()}).to_csv("t.csv", index=False)


@pytest.mark.parametrize(
    ("name", "codes"),
    [("CNSR", [0, 1]), ("os_cnsr", [0, 1, 2]), ("censor", ["Event", "Censored"]), ("s", ["1:Recurred", "0:Free"])],
)
def test_the_first_code_is_the_event(name, codes):
    survival(**{name: codes})
    assert_array_equal(dataset("t.csv", event=name).y["event"], np.resize(codes, N) == codes[0])


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("censored", [0, 1]),
        ("is_alive", ["no", "yes"]),
        ("outcome", ["death", "lost"]),
        ("cens", ["relapse", "censored"]),
    ],
)
def test_the_example_of_an_unclear_status_is_the_likely_event(name, codes):
    survival(**{name: codes})
    with pytest.raises(ValueError, match=f"--event {name}={codes[0]};"):
        dataset("t.csv", event=name)


@pytest.mark.parametrize("event", ["OS_STATUS", "OS_STATUS=1", "OS_STATUS=deceased", "OS_STATUS=1:DECEASED"])
def test_cbioportal(event):
    head = "#Patient Identifier\tAge\tStatus\tMonths\n"
    head += "#Names a patient, once\tAge, in years\tAlive, or not\tSince diagnosis\n"
    head += "#STRING\tNUMBER\tSTRING\tNUMBER\n#1\t1\t1\t1\nPATIENT_ID\tAGE\tOS_STATUS\tOS_MONTHS\n"
    status = np.resize(["1:DECEASED", "0:LIVING"], N)
    rows = [f"P-{row}\t{x[row] if row else '[Not Available]'}\t{status[row]}\t{HOURS[row]}\n" for row in range(N)]
    Path("t.txt").write_text(head + "".join(rows) + "P-99\t1\t[Not Available]\t3\n")
    found = dataset("t.txt", "OS_MONTHS", event=event)
    assert_array_equal(found.encoded, np.c_[[np.nan, *x[1:]]])
    assert found.y.tolist() == list(zip(status == "1:DECEASED", HOURS, strict=True))
    Path("one.txt").write_text(head + rows[1])
    assert read_table(Path("one.txt"), ReadOptions()).frame.AGE.tolist() == [x[1]]


def test_the_last_of_several_comments_may_be_the_header():
    np.savetxt("t.txt", FRAME, header="made today\nx y")
    assert_allclose(dataset("t.txt", options=ReadOptions(expected=("y",))).y, FRAME.y)


@pytest.mark.parametrize(
    ("cells", "options", "levels"),
    [
        (["NA", "Asia", ""], "", ["", "Asia", "NA"]),
        (["NA", "EU", "AS"], "", ["AS", "EU", "NA"]),
        (["NA", "Asia", "Peru"], "", ["", "Asia", "Peru"]),
        (["NA", "Asia", "Peru"], "--not-missing NA", ["Asia", "NA", "Peru"]),
        (["NA", "EU", "AS"], "--missing NA", ["", "AS", "EU"]),
    ],
)
def test_a_level_spelled_na(predict, cells, options, levels):
    frame = pd.DataFrame({"region": np.resize(cells, N), "x": x, "y": np.resize([5, 0, 9], N) + noise})
    frame.to_csv("t.csv", index=False)
    fit(f"t.csv --target y {options}")
    assert load("fit")[0].levels == {"region": levels}
    frame[:1].to_csv("new.csv", index=False)
    assert_allclose(predict("new.csv").prediction, 5, atol=0.05)


@pytest.mark.parametrize(("cells", "classes"), [(["US", "NA", "DE", ""], 3), (["yes", "NA", "no", ""], 2)])
def test_na_in_a_target(cells, classes):
    FRAME.assign(y=np.resize(cells, N)).to_csv("t.csv", index=False)
    assert len(set(dataset("t.csv").y)) == classes


def test_dated_strata_are_found_in_a_file(predict):
    days = np.resize([datetime.datetime(2020, 1, 1), datetime.datetime(2021, 1, 1)], N)
    y = pd.DataFrame({"event": True, "time": rng.exponential(np.exp(x)), "stratum": days})
    model = IndexSurvival(link="linear", structure="dense").fit(FRAME[["x"]], y)
    save(model, "fit")
    FRAME.assign(day=y.stratum).to_csv("t.csv", index=False)
    expected = model.predict_survival(FRAME[["x"]], 1, y.stratum)[:, 0]
    assert_allclose(predict("t.csv --times 1 --strata day").survival_1, expected)
