"""The files that `tostatic run` reads and writes."""

import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.cli.saved_programs import (
    TABLE,
    arrays_in,
    contents,
)


def test_writes_to_arguments_are_outputs(command):
    assert command("run reverse a.npy") == (0, "a_after = [2. 1. 3.]\n")
    assert command("run clear a.npy") == (0, "6.0\na_after = [0. 0. 0.]\n")
    assert command("run clear a=[1,2] -o out.npz") == (0, "")
    assert arrays_in("out.npz") == {"result": 3, "a_after": [0, 0]}
    assert command("run record log.last=[0,0] a.npy -o out.npz") == (0, "")
    assert arrays_in("out.npz") == {"log.seen_after": [3], "log.last_after": [3, 1]}
    assert np.load("a.npy").tolist() == [3, 1, 2]


def test_a_file_for_one_array_takes_one_or_none(command):
    for program, expected in [("reverse", [2, 1, 3]), ("sort", [1, 2, 3])]:
        assert command(f"run {program} a.npy -o out.npy") == (0, "")
        assert np.load("out.npy").tolist() == expected
    code, message = command("run clear a.npy -o both.npy")
    assert code == 1 and "['result', 'a_after']" in message and not os.path.exists("both.npy")


def test_state_is_kept_when_asked_and_never_dropped_in_silence(command):
    assert "--save" in command("run count a.npy")[1]
    assert command("run count a.npy mode=fast --save count") == (0, "[3. 1. 2.]\n")
    assert command("run count a.npy --save count") == (0, "[6. 2. 4.]\n")


def test_printing_leaves_nothing_out(command):
    values = np.arange(2000) / 7
    np.save("long.npy", values)
    printed = command("run vector long.npy")[1]
    assert [float(x) for x in printed.strip("[]\n").split()] == values.tolist()


@pytest.mark.parametrize(("name", "delimiter"), [("o.csv", ","), ("O.TSV", "\t"), ("o.txt", " ")])
def test_an_output_is_what_its_name_says(command, name, delimiter):
    np.save("table.npy", TABLE)
    assert command(f"run table table.npy -o {name}") == (0, "")
    np.testing.assert_array_equal(np.loadtxt(name, delimiter=delimiter), TABLE)


def test_an_output_that_cannot_be_what_its_name_says(command):
    before = contents()
    assert command("run vector a.npy -o out.json")[0] == 2
    assert "3 axes" in command("run cube a=[[[1]]] -o out.csv")[1]
    assert "'missing/out.npy'" in command("run vector a.npy -o missing/out.npy")[1]
    assert contents() == before


PLAIN = "0.1,-2.5\n3,4e-20\nnan,6\n"
SPELLINGS = {
    "plain": PLAIN.encode(),
    "no last newline": PLAIN.strip().encode(),
    "byte order mark and CRLF": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": PLAIN.replace("\n", "\r").encode(),
    "UTF-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "header": f"x1,x2\n{PLAIN}".encode("utf-8-sig"),
    "header in Latin-1": f'"größe, m",höhe\n{PLAIN}'.encode("latin-1"),
    "comment and blank lines": f"# x y\n\n{PLAIN}\n\n".replace(",", "  ").encode(),
    "semicolons": PLAIN.replace(",", "; ").encode(),
    "quotes": b'"0.1","-2.5"\n"3","4e-20"\n"NaN","6"\n',
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_table_as_people_save_it(command, spelling):
    Path("in.csv").write_bytes(SPELLINGS[spelling])
    assert command("run table in.csv -o out.npy") == (0, "")
    np.testing.assert_array_equal(np.load("out.npy"), TABLE)


def test_every_kind_of_file_goes_by_position_or_by_name(command):
    np.savetxt("column.csv", [3, 1, 2])
    Path("row.csv").write_text("3,1,2")
    np.savez("unnamed.npz", [3.0, 1.0, 2.0])
    np.savez("named.npz", a=[3.0, 1.0, 2.0])
    Path("misnamed.csv").write_bytes(Path("a.npy").read_bytes())
    for name in ["column.csv", "row.csv", "unnamed.npz", "named.npz", "misnamed.csv"]:
        assert (
            command(f"run vector {name}") == command(f"run vector a={name}") == (0, "[3. 1. 2.]\n")
        )


def test_integers_are_read_exactly(command):
    Path("in.csv").write_text(f"{2**62 + 1}\n7.0e+00\n")
    assert command("run integers in.csv -o out.csv") == (0, "")
    assert Path("out.csv").read_text() == f"{2**62 + 1}\n7\n"


@pytest.mark.parametrize(
    ("program", "data", "cause"),
    [
        ("table", b"", "in.csv holds no numbers"),
        ("table", b"x,y\n", "in.csv holds no numbers"),
        ("table", b"1,2\n3\n4,5\n", "line 2: 1 values"),
        ("table", b"1,2\n3,\n", "line 2: a value is missing"),
        ("table", b"1,5;2,5\n", "line 1: '1,5' is no float64"),
        ("table", b"1,x\n3,4\n", "line 1: 'x' is no float64"),
        ("vector", b"NA\n3\n", "line 1: 'NA' is no float64"),
        ("table", b",x\n0,1.5\n", "numbers of its rows"),
        ("table", b"0,1\n1.5,2.5\n", "numbers of its columns"),
        ("vector", b"1,2\n3,4\n", "must be float64[None], but is float64[2, 2]"),
        ("integers", b"1\n2.5\n", "line 2: '2.5' is no int64"),
        ("integers", b"%d\n" % 2**63, "line 1"),
        ("cube", b"1\n", "3 axes need a .npy file"),
        ("table", pickle.dumps(TABLE), "no table of numbers"),
        ("table", b"\x93NUMPY\1\0", "in.csv is damaged"),
        ("table", b"PK\3\4", "in.csv is damaged"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_bad_input_is_named_with_its_cause(command, program, data, cause):
    Path("in.csv").write_bytes(data)
    code, message = command(f"run {program} in.csv")
    assert code == 1 and cause in message and "pickle" not in message


def test_other_bad_inputs(command):
    with zipfile.ZipFile("sheet.xlsx", "w") as sheet:
        sheet.writestr("workbook.xml", "<workbook/>")
    np.savez("two.npz", b=[1.0], c=[2.0])
    for inputs, cause in [
        ("sheet.xlsx", "spreadsheet"),
        ("a=two.npz", "only ['b', 'c']"),
        ("a=typo.csv", "neither a file nor a Python literal"),
        ("a=a.npy a=[1]", "['a', 'a']"),
    ]:
        code, message = command(f"run vector {inputs}")
        assert code == 1 and cause in message
