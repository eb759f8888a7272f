"""The files of statistics packages and of genomics give the numbers and the names that went into them."""

import io
import json
import sys

import anndata
import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from steinindex._cli import main
from steinindex._tables import ReadOptions, Roles, Spelling, dataset_from, read_table

N = 120
rng = np.random.default_rng(0)
FRAME = pd.DataFrame({"dose": rng.normal(size=N).round(3), "arm": rng.choice(["drug", "sham", "none"], N)})
FRAME["y"] = rng.normal(size=N).round(3)
FRAME.loc[4, "dose"] = np.nan


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def dataset(tmp_path):
    def dataset(name, target="y", options=None, **roles):
        return dataset_from(read_table(tmp_path / name, options or ReadOptions()), Roles(target, **roles))

    return dataset


@pytest.fixture
def run(capsys):
    def run(line):
        capsys.readouterr()
        assert main(line.split()) == 0, capsys.readouterr().err
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in line else pd.read_csv(io.StringIO(out))

    return run


def write_arff(name):
    head = "%\n@relation t\n@attribute dose numeric\n@attribute arm {drug,sham,none}\n@attribute y real\n@data\n"
    with open(name, "w") as file:
        file.write(head + FRAME.to_csv(header=False, index=False, na_rep="?", lineterminator="\n"))


def write_labelled(name):
    coded = FRAME.assign(arm=FRAME.arm.map({"drug": 1, "sham": 2, "none": 3}), dose=FRAME.dose.fillna(99))
    labels = {"arm": {1: "drug", 2: "sham", 3: "none"}, "y": {float(FRAME.y[0]): "a remark"}}
    pyreadstat.write_sav(coded, name, variable_value_labels=labels, missing_ranges={"dose": [99]})


FACTORS = FRAME.assign(arm=pd.Categorical(FRAME.arm.astype(object))).set_axis(pd.RangeIndex(1, N + 1))
WRITERS = {
    "t.dta": lambda name: FACTORS.to_stata(name, write_index=False),
    "t.sav": write_labelled,
    "t.xpt": lambda name: pyreadstat.write_xport(FRAME, name),
    "t.sas7bdat": lambda name: pyreadstat.write_sas7bdat(FRAME, name),
    "t.rds": lambda name: rdata.write_rds(name, FACTORS),
    "t.RData": lambda name: rdata.write_rda(name, {"trial": FACTORS, "seed": np.arange(3)}),
    "t.arff": write_arff,
}


@pytest.mark.parametrize("name", WRITERS)
def test_statistical_files(dataset, name):
    WRITERS[name](name)
    found = dataset(name)
    assert list(found.encoded) == ["dose", "arm"]
    assert_allclose(found.encoded.dose, FRAME.dose)
    assert list(found.encoded.arm) == list(FRAME.arm)
    assert_allclose(found.y, FRAME.y)


@pytest.mark.parametrize("suffix", ["dta", "sav", "sas7bdat", "xpt", "rds", "rda", "arff", "h5ad", "bed"])
def test_file_of_another_kind_is_named(dataset, suffix):
    FRAME.to_csv(f"t.{suffix}")
    with pytest.raises((ValueError, OSError), match=r"t\."):
        dataset(f"t.{suffix}")


def test_a_missing_library_is_named_with_its_extra(monkeypatch, capsys):
    WRITERS["t.dta"]("t.dta")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    assert main(["fit", "t.dta", "--target", "y"]) == 1
    assert capsys.readouterr().err == 'steinindex: Reading t.dta needs pyreadstat: pip install "steinindex[stats]".\n'


def test_r_matrix_in_a_list(dataset):
    X = rng.normal(size=(N, 3))
    rdata.write_rda("t.rda", {"study": {"x": X, "y": FRAME.y.to_numpy()}})
    assert_array_equal(dataset("t.rda").encoded, X)
    assert_array_equal(dataset("t.rda").y, FRAME.y)


def test_nominal_numerals_are_classes(dataset, tmp_path):
    rows = "".join(f"{dose},{1 + row % 3}\n" for row, dose in enumerate(FRAME.y))
    (tmp_path / "t.arff").write_text("@relation r\n@attribute x real\n@attribute y {1,2,3}\n@data\n" + rows)
    assert dataset("t.arff").classify


def test_folder_of_parquet_files(dataset, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "_SUCCESS").touch()
    for part in range(12):
        own = FRAME[10 * part : 10 * part + 10].set_axis(pd.Index(list(range(10)), name="__null_dask_index__"))
        own.assign(**({"late": own.y + 1} if part else {})).to_parquet(f"parts/part.{part}.parquet")
    found = dataset("parts")
    assert_allclose(found.y, FRAME.y)
    assert_allclose(found.encoded.late[10:], FRAME.y[10:] + 1)
    assert found.identifiers is None
    FRAME.to_parquet("by_arm", partition_cols=["arm"])
    found = dataset("by_arm")
    assert sorted(zip(found.y, found.encoded.arm, strict=True)) == sorted(zip(FRAME.y, FRAME.arm, strict=True))
    (tmp_path / "empty").mkdir()
    with pytest.raises(ValueError, match="empty"):
        dataset("empty")


def test_missing_code_in_float32(dataset):
    FRAME.fillna(-999.9).astype({"dose": "float32"}).to_parquet("t.parquet")
    found = dataset("t.parquet", options=ReadOptions(spelling=Spelling(missing=("-999.9",))))
    assert_allclose(found.encoded.dose, FRAME.dose, rtol=1e-6)


def test_byte_strings_are_text(dataset):
    labels, names = np.resize([b"a", b"b"], N), np.array([f"é{row}".encode() for row in range(N)])
    np.savez("t.npz", X=rng.normal(size=(N, 2)), y=labels, name=names, feature_names=[b"u", b"v"])
    found = dataset("t.npz", identifier="name")
    assert (list(found.encoded), list(found.y[:2]), found.identifiers.iloc[1]) == (["u", "v"], ["a", "b"], "é1")


def write_anndata(name, counts, genes, **columns):
    # Older versions of anndata cannot write pandas' own strings.
    cells = pd.DataFrame(columns, pd.Index([f"cell{row}" for row in range(counts.shape[0])], object))
    anndata.AnnData(sparse.csr_matrix(counts), cells, pd.DataFrame(index=pd.Index(genes, object))).write_h5ad(name)


def test_anndata_stays_sparse_and_keeps_its_names(dataset, run):
    counts, genes = rng.poisson(0.5, (N, 12)).astype(np.float32), [f"gene{column}" for column in range(12)]
    y = counts[:, 3] - counts[:, 7] + 0.05 * rng.normal(size=N)
    write_anndata("t.h5ad", counts, genes, y=y, sample=np.repeat(np.arange(12), 10))
    assert sparse.issparse(dataset("t.h5ad").encoded)
    found = run("fit t.h5ad --target y --folds 2 --json --out fit")
    assert set(found["coefficients"]) == {"gene3", "gene7"}
    assert found["cross_validation"]["grouped"]
    write_anndata("new.h5ad", counts[:, ::-1], genes[::-1])
    predicted = run("predict fit new.h5ad")
    assert predicted.obs_names[5] == "cell5"
    assert_allclose(predicted.prediction, y, atol=0.25)


def write_plink(stem, genotypes, phenotypes):
    """By PLINK's specification: two bits for each person, the first person in the lowest."""
    bits = np.select([genotypes == 2, genotypes == 1, genotypes == 0], [0, 2, 3], 1).T
    bits = np.pad(bits, ((0, 0), (0, -len(genotypes) % 4))).reshape(len(bits), -1, 4)
    np.r_[0x6C, 0x1B, 1, (bits << [0, 2, 4, 6]).sum(axis=2).ravel()].astype(np.uint8).tofile(f"{stem}.bed")
    np.savetxt(f"{stem}.bim", [f"1\trs{at}\t0\t{at + 1}\tA\tG" for at in range(len(bits))], "%s")
    np.savetxt(f"{stem}.fam", [f"F{at} P{at} 0 0 1 {own}" for at, own in enumerate(phenotypes)], "%s")


def test_plink_stays_one_byte_and_keeps_its_names(dataset, run):
    genotypes = rng.binomial(2, 0.45, (N, 10))
    y = (genotypes[:, 3] - genotypes[:, 7] + 0.05 * rng.normal(size=N)).round(3)
    genotypes[1, 3], y[1] = 1, 1 - genotypes[1, 7]
    called = genotypes.copy()
    called[1, 3] = -1
    write_plink("t", called, [-9, *y[1:]])
    found = dataset("t.bed", "PHENOTYPE")
    assert found.encoded.dtype == np.int8
    assert_array_equal(found.encoded, genotypes[1:])
    assert set(run("fit t.bed --target PHENOTYPE --folds 0 --json --out fit")["coefficients"]) == {"rs3_A", "rs7_A"}
    write_plink("one", called[1:2], [-9])
    assert_allclose(run("predict fit one.bed").prediction, y[1], atol=0.1)
    pd.DataFrame(genotypes, columns=[f"rs{at}_A" for at in range(10)]).to_csv("t.raw", sep=" ", index=False)
    assert_allclose(run("predict fit t.raw").prediction, run("predict fit t.bed").prediction)

    pd.DataFrame({"IID": [f"P{at}" for at in range(N)], "trait": -y})[::-1].to_csv("traits.csv", index=False)
    assert set(run("fit t.bed --target traits.csv --folds 0 --json")["coefficients"]) == {"rs3_A", "rs7_A"}
    write_plink("status", called, np.resize([1, 2, 0, -9], N))
    assert list(dataset("status.bed", "PHENOTYPE").y) == [1, 2] * (N // 4)


def write_markers(stem, *markers):
    np.savetxt(f"{stem}.bim", [f"1 {name} 0 {position} {alleles}" for name, position, alleles in markers], "%s")


def test_markers_are_matched_by_name_or_position_and_allele(run, capsys):
    genotypes = rng.binomial(2, 0.45, (N, 5))
    y = genotypes @ [1, 2, 3, 4, 5]
    write_plink("t", genotypes, y + 0.01 * rng.normal(size=N))
    write_markers("t", ("rs1", 1, "A G"), (".", 2, "A G"), (".", 3, "A G"), (".", 4, "G A"), (".", 4, "G T"))
    run("fit t.bed --target PHENOTYPE --link linear --structure dense --folds 0 --json --out fit")
    new = np.c_[2 - genotypes[:, 4], genotypes[:, 3:0:-1], 2 - genotypes[:, 0]]
    new[0, 4], y[0] = -1, y[0] - genotypes[0, 0] + 1
    write_plink("new", new, [-9] * N)
    write_markers("new", (".", 4, "T G"), (".", 4, "G A"), (".", 3, "A G"), ("rs2", 2, "A G"), ("rs1", 9, "G A"))
    assert_allclose(run("predict fit new.bed").prediction, y, atol=0.05)

    write_plink("one", np.array([[0, 0, 1, 0, 0]]), [-9])  # PLINK writes 0 for an allele that nobody has
    markers = [(".", 2, "0 G"), (".", 3, "A G"), (".", 4, "G A"), (".", 4, "G T")]
    write_markers("one", ("rs1", 1, "0 A"), *markers)
    assert_allclose(run("predict fit one.bed").prediction, 2 + 3, atol=0.05)
    write_markers("one", ("rs1", 1, "T C"), *markers)
    assert main(["predict", "fit", "one.bed"]) == 1
    assert "lacks 1 fitted marker: 'rs1_A'" in capsys.readouterr().err


@pytest.mark.parametrize(("header", "target"), [("FID IID ill\n", None), ("#FID IID ill\n", "ill"), ("", "3")])
def test_plink_phenotypes_go_by_family_and_person(tmp_path, header, target):
    write_plink("t", rng.binomial(2, 0.45, (N, 3)), [-9] * N)
    people, status = [f"F{at // 3} {at % 3 + 1}" for at in range(N)], rng.choice([1, 2, 0, -9], N)
    np.savetxt("t.fam", [f"{person} 0 0 1 -9" for person in people], "%s")
    rows = [f"{person} {code}\n" for person, code in zip(people, status, strict=True)]

    def joined(text):
        (tmp_path / "ill.txt").write_text(text)
        genotypes, phenotypes = (read_table(tmp_path / name, ReadOptions()) for name in ("t.bed", "ill.txt"))
        return dataset_from(genotypes, Roles(target), phenotypes)

    assert_array_equal(joined(header + "".join(rows[::-1])).y, status[status > 0])
    if target == "ill":
        with pytest.raises(ValueError, match="needs the columns FID and IID"):
            joined("IID ill\n1 1\n2 2\n3 1\n")
