"""Data files and arrays in study files give the clean numbers, or a refusal with a remedy."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io

from rocopt.cli.building import Builder
from rocopt.cli.data import read_arrays

VECTOR = np.array([0.5, -1.25, 30.0, 7.75])
MATRIX = np.array([[1.25, 0.41], [-3.5, 2.0], [7.0, 0.125]])
COUNTS = np.array([0, 3, 1, 5])


@pytest.fixture
def read(tmp_path):
    """Reads text as a dataset shaped `like` an array, or else as an array in a study file."""

    def read(text, like=None):
        (tmp_path / "data.csv").write_bytes(text.encode())
        if like is None:
            return Builder(tmp_path).value("data.csv", "profiles")
        return read_arrays(tmp_path / "data.csv", like)

    return read


def savetxt(array, **options):
    text = io.StringIO()
    np.savetxt(text, array, **options)
    return text.getvalue()


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("1,25 0,41", [1.25, 0.41]),
        ("1,25  0,41 3 -2,5e-1", [1.25, 0.41, 3, -0.25]),
        ("x y\n1,25 0,41\n-3,5 2\n7 0,125\n", MATRIX),
    ],
)
def test_decimal_commas_between_spaces_are_read(read, text, clean):
    for like in None, np.array(clean):
        np.testing.assert_array_equal(read(text, like), clean)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1,25, 0,41", "line 1 has commas and spaces"),
        ("1 234,5\n2 345,5", "line 1 has commas and spaces"),
        ("a 1,25 0,41\nb 2,5 3,5", "'25 0', which is not a number"),
        ("a 1,25\nb 2,5", "decimal comma"),
        ("x,y\n5,25,0,41\n3,5,2,75", "decimal comma"),
        ("1 + 2j\n3 - 1j", "line 1 has '.', which is not a number"),
        ("1.5 V,2\n2.5 V,7", "'1.5 V', which is not a number"),
    ],
)
def test_decimal_commas_and_spaces_with_two_readings_are_refused(read, text, words):
    with pytest.raises(ValueError, match=words):
        read(text)


def test_decimal_comma_in_a_single_value_is_not_two_values(read):
    with pytest.raises(ValueError, match="decimal comma"):
        read("1,25", np.zeros(1))
    assert read("1,25", np.zeros(2)).tolist() == [1, 25]


#: Files whose first row or column is not data, and in which only the shape shows it.
UNMARKED = {
    "pandas without its index": lambda x: pd.DataFrame(x).to_csv(index=False),
    "pandas without its heading": lambda x: pd.DataFrame(x).to_csv(header=False),
    "pandas with a named index": lambda x: pd.DataFrame(x).to_csv(index_label="frame"),
    "pandas' chosen rows": lambda x: (
        pd.DataFrame(x, index=3 * np.arange(len(x))).reset_index().to_csv(index=False)
    ),
    "pandas' print": lambda x: pd.DataFrame(x).add_prefix("x").to_string(),
    "savetxt from 0": lambda x: savetxt(np.column_stack([np.arange(len(x)), x])),
    "savetxt from 1": lambda x: savetxt(np.column_stack([1 + np.arange(len(x)), x]), delimiter=";"),
}


@pytest.mark.parametrize("clean", [VECTOR, MATRIX], ids=["vector", "matrix"])
@pytest.mark.parametrize("save", UNMARKED.values(), ids=UNMARKED)
def test_index_or_numbered_heading_is_settled_by_the_shape_or_refused(read, save, clean):
    np.testing.assert_array_equal(read(save(clean), clean), clean)
    with pytest.raises(ValueError, match=r"data\.csv.*(could be an index|pandas writes)"):
        read(save(clean))


@pytest.mark.parametrize(
    "text",
    [
        pd.read_csv(io.StringIO(pd.DataFrame(MATRIX).add_prefix("x").to_csv())).to_csv(),
        '"a" "b"\n"2" 1.25 0.41\n"5" -3.5 2\n"9" 7 0.125\n',  # R's write.table, of chosen rows
        '"a","b"\n"1",1.25,0.41\n"2",-3.5,2\n"3",7,0.125\n',
        "date,a,b\n2024-01-30,1.25,0.41\n2024-01-31,-3.5,2\n2024-02-01,7,0.125\n",
    ],
)
def test_index_that_the_file_marks_is_left_out(read, text):
    for like in None, MATRIX:
        np.testing.assert_array_equal(read(text, like), MATRIX)


def test_index_is_left_out_at_another_length_and_of_a_tuple(read):
    text = UNMARKED["savetxt from 1"](MATRIX)
    np.testing.assert_array_equal(read(text, np.zeros((10, 2))), MATRIX)
    np.testing.assert_array_equal(read(text, (np.zeros(3), np.zeros(3))), MATRIX.T)


def test_numbered_heading_at_another_length_is_refused_with_a_remedy_that_works(read):
    with pytest.raises(ValueError, match=r"line 1 .* one-word name"):
        read("0\n3\n1\n5", np.zeros(12))
    assert read("counts\n0\n3\n1\n5", np.zeros(12)).tolist() == [0, 3, 1, 5]


def test_honest_data_that_look_like_an_index_or_a_total_are_read(read):
    timed = np.column_stack([np.arange(4), VECTOR])
    for clean in COUNTS, np.arange(5), timed, np.array([1, 1, 2, 4]):
        np.testing.assert_array_equal(read(savetxt(clean, fmt="%g"), clean), clean)
    parts = {"t": np.zeros(4), "x": np.zeros(4)}
    assert read(savetxt(timed, header="t x"), parts)["t"].tolist() == [0, 1, 2, 3]
    assert read("wavelength,index\n0.5,1.52\n0.6,1.51").tolist() == [[0.5, 1.52], [0.6, 1.51]]
    assert read("kind,x\nmean,1.5\nmean,2.5").tolist() == [1.5, 2.5]
    assert read(",0\n,1.5\n,2.5", np.zeros(3)).tolist() == [0, 1.5, 2.5]


@pytest.mark.parametrize(
    "text",
    [
        "name,x\na,1.5\nb,2\nc,4\nTotal,7.5",
        "name x\na 1.5\nb 2\nc 4\nMEAN: 2.5",
        ",x\n0,1.5\n1,2\n2,4\nSum,7.5",
        ",x\n0,1.5\n1,2\n2,4\n,2.5",
        ";x\n;1,5\n;2\n;4\nMittelwert;2,5",
        "x,note\n1.5,\n2,\n4,\n2.5,average",
        "x\n1.5\n2\n4\n7.5",
    ],
)
def test_total_row_is_refused_by_its_line(read, text):
    for like in None, np.zeros(3):
        with pytest.raises(ValueError, match=r"line 5 .*[Dd]elete"):
            read(text, like)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("x\n0.5\n\n30\n7.75\n", 3),
        ("x,note\n0.5,ok\n,\n30,\n7.75,", 3),
        ("0.5,,30,7.75", 1),
        ("name,x\na,\nb,-1.25\nc,30\nd,7.75", 2),
        ("x\n-\n-1.25\n30\n7.75", 2),
    ],
)
def test_blank_cell_is_refused_by_its_line(read, text, line):
    for like in None, VECTOR:
        with pytest.raises(ValueError, match=f"line {line} has .*(missing|not a number)"):
            read(text, like)


def test_blank_rows_read_as_a_clean_file(read):
    np.testing.assert_array_equal(read("0.5\n-1.25\n\n30\n7.75", VECTOR), VECTOR)
    for text in "\nx\n\n0.5\n-1.25\n30\n7.75\n\n", "0.5\r\r\n-1.25\r\r\n30\r\r\n7.75\r\r\n":
        np.testing.assert_array_equal(read(text), VECTOR)
    np.testing.assert_array_equal(read("a,0.5\n,\nb,-1.25\nc,30\nd,7.75"), VECTOR)
    np.testing.assert_array_equal(read("1.25,0.41\n\n-3.5,2\n,\n7,0.125"), MATRIX)


GAUSSIAN = "[model]\nkind = 'GaussianMean'\nsamples = 4\n"


@pytest.mark.parametrize(
    ("words", "study", "message"),
    [
        ("detect study.toml x.mat", GAUSSIAN, "x.mat is a MATLAB file. Convert it in Python"),
        ("detect study.toml x.XLSX", GAUSSIAN, "x.XLSX is a spreadsheet. Save its sheet as CSV"),
        ("detect study.toml x.raw", GAUSSIAN, "If it is binary: Save its numbers as a .npy"),
        ("detect study.toml x.npz --detector x.mat", GAUSSIAN, "x.mat is a MATLAB file. Give"),
        ("study x.npz", None, "x.npz is a NumPy file. Give a study file"),
        ("study study.toml", "[model]\nprofiles = 'x.mat'", "x.mat is a MATLAB file"),
        ("study study.toml", "signal = 'x.raw'", "x.raw is not UTF-8 text"),
    ],
)
def test_binary_file_is_named_with_its_remedy(command, words, study, message):
    scipy.io.savemat("x.mat", {"name": VECTOR})
    np.savez("x.npz", VECTOR)
    Path("x.XLSX").write_bytes(Path("x.npz").read_bytes())
    np.zeros(4).tofile("x.raw")
    done = command(*words.split(), study=study)
    assert done.status == 1
    assert message in done.err


def test_binary_file_converts_as_the_refusal_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scipy.io.savemat("x.mat", {"name": VECTOR})
    with pytest.raises(ValueError, match=r"numpy\.save") as refusal:
        read_arrays(Path("x.mat"))
    code = str(refusal.value).partition("Python: ")[2].partition(". For")[0]
    exec(code, {"numpy": np, "scipy": scipy, "file": "x.mat"})
    np.testing.assert_array_equal(read_arrays(Path("data.npy")), VECTOR)


def test_a_users_own_function_gets_the_name_of_a_binary_file(tmp_path):
    scipy.io.savemat(tmp_path / "x.mat", {"name": VECTOR})
    own = "import rocopt\ndef model(file):\n    return rocopt.models.GaussianMean(len(file))\n"
    (tmp_path / "own.py").write_text(own)
    assert Builder(tmp_path).model({"kind": "own.py:model", "file": "x.mat"}).samples == 5
