import numpy as np
import pytest

from rocopt.cli.data import read_arrays

VALUES = [0.5, -1.25, 30.0]


def read(tmp_path, text, expected=None):
    (path := tmp_path / "data.CSV").write_bytes(text.encode())
    return read_arrays(path, expected)


@pytest.mark.parametrize(
    "text",
    [
        "0.5\n-1.25\n30",
        "0.5, -1.25, 3e1,\n",
        "  0.5   -1.25\xa030\n",
        "\ufeffvolts\r\n\r\n0.5\r\n−1.25\r\n30\r\n,,\r\n",
        'Run 7 of 2024\n# a comment\n"x"\n"0.5"\n"-1.25" # odd\n"30"',
        "0,5;-1,25;30",
        "```csv\nname,x\na,0.5\nb,-1.25\nc,30\n```",
        ",0\n0,0.5\n1,-1.25\n2,30\n",
        '"","x"\n"1",0.5\n"2",-1.25\n"3",30\n',
        "volts,note\n0.5,checked\n-1.25,\n30,late",
        ",0.5\n,-1.25\n,30\n",
    ],
)
def test_a_vector_as_people_save_it(tmp_path, text):
    assert read(tmp_path, text).tolist() == VALUES


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("0,5\n1,25\n30", "decimal comma"),
        ("1,234;5", "ambiguous"),
        ("1,2,3\n4,,6\n", "line 2 has a value missing"),
        ("0.5x\n1\n2", "line 1 has '0.5x'"),
        ("x\nNA\n2", "line 2 has 'NA'"),
        ("1\n#N/A\n2", "line 2 has '#N/A'"),
        ("1\n2\nTotal", "line 3"),
        ("x\n#DIV/0!\n2", "line 2"),
        ("x\nabout 0.5\n2", "line 2"),
        ('x\n1\n""\n2', "line 3 has a value missing"),
        ("0,5;1.200", "'1.200', which is ambiguous"),
        ('0.5,"1,200"', "'1,200', which is ambiguous"),
        ("0.5,oops,30", "line 1 has 'oops'"),
        ("", "no rows of numbers"),
    ],
)
def test_doubtful_text_is_refused(tmp_path, text, words):
    with pytest.raises(ValueError, match=words):
        read(tmp_path, text)


def test_a_row_may_hold_several_axes_but_is_never_transposed(tmp_path):
    cube = np.arange(24.0).reshape(3, 2, 4)
    np.savetxt(path := tmp_path / "cube.txt", cube.reshape(3, 8))
    np.testing.assert_array_equal(read_arrays(path, cube), cube)
    np.savetxt(path, cube.reshape(3, 8).T)
    assert read_arrays(path, cube).shape == (8, 3)


def test_columns_and_arrays_go_by_name(tmp_path):
    expected = {"t": np.zeros(2), "n": np.zeros(2, int)}
    np.savez(tmp_path / "a.npz", n=[3, 4], t=[0.5, 1.5])
    for found in (
        read(tmp_path, "N,T,note\n3,0.5,ok\n4,1.5,", expected),
        read(tmp_path, "# t n\n0.5 3\n1.5 4", expected),
        read(tmp_path, "t;n\ns;counts\n0,5;3\n1,5;4", expected),
        read_arrays(tmp_path / "a.npz"),
    ):
        assert {k: v.tolist() for k, v in found.items()} == {"t": [0.5, 1.5], "n": [3, 4]}
        assert found["n"].dtype.kind == "i"


def test_complex_text(tmp_path):
    np.savetxt(path := tmp_path / "a.txt", [1 + 2j, -3j])
    assert read_arrays(path).tolist() == [1 + 2j, -3j]


def test_objects_and_damaged_files_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}], object))
    (tmp_path / "b.npz").write_bytes(b"PK\x03\x04 cut short")
    for name in "a.npy", "b.npz":
        with pytest.raises(ValueError, match="not a complete NumPy file"):
            read_arrays(tmp_path / name)
