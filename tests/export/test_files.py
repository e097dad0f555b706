"""What `save` and the command do with the user's files."""

import os
import pickle
import stat
import struct
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tostatic
from tostatic import InputSpec
from tostatic.command.main import main
from tostatic.export import files

TABLE = np.array([[0.1, -2.5], [3.0, 4e-20], [np.nan, 6.0]])
VECTOR = [InputSpec([None], "float64")]
calls = 0


def same(a):
    return a + 0


def reverse(a):
    a[:] = a[::-1]


def sort(a):
    a.sort()
    return a


def clear(a):
    total = a.sum()
    a[:] = 0
    return total


def record(log, a):
    log["seen"].append(float(a[0]))
    log["last"][:] = a[:2]


def count(a, mode):
    global calls
    calls += 1
    return a * calls


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    for name, function, specs in [
        ("table", same, [InputSpec([None, 2], "float64")]),
        ("vector", same, VECTOR),
        ("integers", same, [InputSpec([None], "int64")]),
        ("cube", same, [InputSpec([1, 1, 1], "float64")]),
        ("reverse", reverse, VECTOR),
        ("sort", sort, VECTOR),
        ("clear", clear, VECTOR),
        ("record", record, [{"seen": [], "last": InputSpec([2], "float64")}, np.ones(3)]),
        ("count", count, [*VECTOR, "fast"]),
    ]:
        tostatic.save(function, folder / name, specs, platforms=["cpu"])
    return folder


@pytest.fixture
def command(programs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for program in programs.iterdir():
        Path(program.name).write_bytes(program.read_bytes())
    np.save("a.npy", [3.0, 1.0, 2.0])

    def run(line):
        try:
            code = main(line.split())
        except SystemExit as exit:
            code = exit.code
        return code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def arrays_in(path):
    with np.load(path) as arrays:
        return {name: array.tolist() for name, array in arrays.items()}


def contents():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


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


def test_run_replaces_an_input_only_when_asked(command):
    os.symlink("a.npy", "link.npy")
    os.rename("sort", "sort.npz")
    before = contents()
    for line in [
        "reverse a.npy -o a.npy",
        "reverse a=a.npy -o link.npy",
        "reverse a.npy --save a.npy",
        "reverse a.npy -o new.npy --save new.npy",
        "sort.npz a.npy -o sort.npz --overwrite",
    ]:
        code, message = command(f"run {line}")
        assert code == 1 and "would replace" in message and contents() == before
    assert command("run reverse a.npy -o a.npy --overwrite") == (0, "")
    assert np.load("a.npy").tolist() == [2, 1, 3]


@pytest.mark.parametrize("output", ["net.py", "./net.py", "link", "twin", "layers.py"])
def test_export_leaves_source_code_alone(command, output):
    Path("net.py").write_text("def f(x):\n    return x\n")
    Path("layers.py").write_text("WIDTH = 3\n")
    os.symlink("net.py", "link")
    os.link("net.py", "twin")
    before = Path(output).read_bytes()
    code, message = command(f"export net.py:f float64[2] -o {output}")
    assert code == 1 and "source code" in message and Path(output).read_bytes() == before


def test_the_name_gives_the_format_unless_one_is_asked_for(tmp_path):
    tostatic.save(same, path := tmp_path / "same.mlir", VECTOR)
    assert "stablehlo" in path.read_text()
    tostatic.save(same, path, VECTOR, format="tostatic")
    assert tostatic.load(path)(np.ones(1)) == 1


WRITERS = {
    "save": lambda path: tostatic.save(same, path, VECTOR),
    "save again": lambda path: tostatic.load("vector").save(path),
    "stablehlo": lambda path: tostatic.save(same, path, VECTOR, format="stablehlo"),
    "onnx": lambda path: tostatic.save(same, path, VECTOR, format="onnx"),
    "run": lambda path: main(["run", "vector", "a.npy", "-o", path]),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_private_file_stays_private(command, usual_umask, writer):
    WRITERS[writer]("new.npy")
    assert stat.S_IMODE(os.stat("new.npy").st_mode) == 0o644
    Path("old").touch(0o600)
    os.symlink("old", "link.npy")
    WRITERS[writer]("link.npy")
    assert os.path.islink("link.npy") and os.path.getsize("old")
    assert stat.S_IMODE(os.stat("old").st_mode) == 0o600


def test_the_draft_is_as_private_as_the_file_and_goes_if_writing_fails(tmp_path, usual_umask):
    (path := tmp_path / "old").write_bytes(b"old")
    path.chmod(0o640)
    with pytest.raises(KeyError), files.replacing(path) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == 0o640
        raise KeyError
    assert os.listdir(tmp_path) == ["old"] and path.read_bytes() == b"old"


def test_an_access_list_is_kept(tmp_path):
    """With one, the bits of the group are only a limit, and alone they would let the group in."""
    (path := tmp_path / "old").touch()
    entries = [(0x01, 6, -1), (0x02, 4, 1234), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)]
    rights = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, "system.posix_acl_access", rights)
    except (AttributeError, OSError):
        pytest.skip("this file system has no access lists")
    with files.replacing(path):
        pass
    assert os.getxattr(path, "system.posix_acl_access") == rights


def test_only_root_writes_over_a_read_only_file_and_it_keeps_its_owner(tmp_path):
    (path := tmp_path / "old").touch(0o400)
    if os.geteuid():
        with pytest.raises(PermissionError), files.replacing(path):
            pass
        return
    os.chown(path, 1234, 5678)
    with files.replacing(path):
        pass
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(path.read_bytes()), daemon=True)
    reader.start()
    with files.replacing(path) as file:
        file.write(b"data")
    assert path.is_fifo()
    reader.join()
    assert received == [b"data"]
