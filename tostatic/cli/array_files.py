"""The files of `tostatic run`: NumPy's two formats, and tables of numbers as text."""

from __future__ import annotations

import codecs
import csv
import dataclasses
import decimal
import io
import os
import zipfile
from collections.abc import Callable, Mapping
from typing import IO

import jax.numpy as jnp
import numpy as np

from tostatic.export.files import replacing

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": " "}
SUFFIXES = (".npy", ".npz", *_DELIMITERS)
_TRUTH = {"true": True, "false": False}
_WORDS = {*_TRUTH, "nan", "inf", "infinity", "na", "n/a", "null", "none"}


@dataclasses.dataclass(frozen=True)
class Table:
    """Text has no dtype and no rank, so it stays text until it is known what it is for.

    rows: the cells of each line that has any, by the number of the line.
    """

    path: str
    rows: dict[int, list[str]]

    def as_array(self, dtype: np.dtype, rank: int) -> np.ndarray:
        parse, rows = _parser_for(dtype), []
        for line, cells in self.rows.items():
            try:
                rows.append(np.array([parse(cell) for cell in cells], dtype))
            except (ValueError, OverflowError) as error:
                raise ValueError(f"{self.path}, line {line}: {error}") from None
            if len(cells) != len(rows[0]):
                problem = f"{len(cells)} values, where earlier lines have {len(rows[0])}"
                raise ValueError(f"{self.path}, line {line}: {problem}")
        table = np.array(rows)
        if rank > 2:
            raise ValueError(f"{self.path} is a table, and {rank} axes need a .npy file")
        return table.reshape([-1] * rank) if 2 > rank >= table.squeeze().ndim else table


def _parser_for(dtype: np.dtype) -> Callable[[str], object]:
    def parse(cell: str) -> object:
        try:
            return _TRUTH[cell.lower()] if cell.lower() in _TRUTH else convert(cell)
        except (ValueError, ArithmeticError):
            problem = f"{cell!r:.40} is no {dtype}" if cell else "a value is missing"
            raise ValueError(problem) from None

    if jnp.issubdtype(dtype, np.inexact):
        convert: Callable[[str], object] = complex if dtype.kind == "c" else float
    else:
        convert = (lambda cell: bool([0, 1].index(_whole(cell)))) if dtype.kind == "b" else _whole
    return parse


def _whole(cell: str) -> int:
    """`np.savetxt` writes 7 as 7.0e+00, and a float would round a large one."""
    number = decimal.Decimal(cell)
    if abs(number) > 2**64 or number != int(number):
        raise ValueError
    return int(number)


def read(path: str) -> np.ndarray | dict[str, np.ndarray] | Table:
    """By what the file holds, whatever its name."""
    with open(path, "rb") as opened:
        file: IO[bytes] = opened if opened.seekable() else io.BytesIO(opened.read())
        start = file.read(len(np.lib.format.MAGIC_PREFIX))
        file.seek(0)
        if not start.startswith((np.lib.format.MAGIC_PREFIX, b"PK\3\4", b"PK\5\6")):
            return _table(path, _text(path, file.read()))
        try:
            found = np.load(file)
            arrays = found if isinstance(found, np.ndarray) else dict(found)
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            problem = "is damaged, or holds Python objects and not numbers"
            raise ValueError(f"{path} {problem} ({error})") from None
    if isinstance(arrays, dict) and not all(isinstance(x, np.ndarray) for x in arrays.values()):
        raise ValueError(f"{path} is a zip file, but no .npz. Save a spreadsheet as .csv.")
    return arrays


def _text(path: str, data: bytes) -> str:
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Numbers are ASCII, and only a header may be in some other encoding.
    text = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    if any(chr(code) in text for code in range(9)):
        raise ValueError(f"{path} is no .npy or .npz file, and no table of numbers as text")
    return text


def _table(path: str, text: str) -> Table:
    numbered = enumerate(text.splitlines(), 1)
    lines = {n: line for n, line in numbered if line.strip() and line.lstrip()[0] != "#"}
    last = next(reversed(lines.values()), "")
    delimiter = next((x for x in ";\t," if x in last), None)

    def cells(line: str) -> list[str]:
        found = next(csv.reader([line], delimiter=delimiter)) if delimiter else line.split()
        return [cell.strip().strip('"') for cell in found]

    rows = {n: cells(line) for n, line in lines.items()}
    if rows and _is_header(path, *rows.values()):
        del rows[min(rows)]
    if not rows:
        raise ValueError(f"{path} holds no numbers")
    return Table(path, rows)


def _is_header(path: str, first: list[str], *others: list[str]) -> bool:
    """Whether the first line names the columns. Where it may be data as well, we do not guess."""
    counts = first == [str(column) for column in range(len(first))]
    if counts and others and all("." in cell for row in others for cell in row):
        raise ValueError(
            f"the first line of {path} may be the numbers of its columns, as pandas writes them. "
            "Remove it, or write its 0 as 0.0 if it is data."
        )
    is_header = any(first) and not any(map(_is_value, first))
    if is_header and not first[0]:
        raise ValueError(
            f"the first column of {path} has no name, so it may be the numbers of its rows, as "
            "pandas writes them. Remove it, or name it if it is data."
        )
    return is_header


def _is_value(cell: str) -> bool:
    """A cell that is a number written wrongly, or is marked as missing, is no column's name."""
    return cell.lower().lstrip("+-") in _WORDS or cell.lstrip("+-.($")[:1].isdigit()


def suffix_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def write(path: str, arrays: Mapping[str, np.ndarray]) -> None:
    """In the format that the name says."""
    suffix = suffix_of(path)
    if suffix != ".npz" and len(arrays) != 1:
        raise ValueError(f"{path} holds one array, and there are {list(arrays)}: use a .npz file")
    if suffix in _DELIMITERS and (rank := next(iter(arrays.values())).ndim) > 2:
        raise ValueError(f"{path} would be a table, and {rank} axes need a .npy file")
    with replacing(path) as file:
        if suffix == ".npz":
            np.savez(file, **arrays)  # type: ignore[arg-type]
        elif suffix == ".npy":
            np.save(file, *arrays.values())  # type: ignore[call-arg, arg-type]
        else:
            [array] = arrays.values()
            text = codecs.getwriter("utf-8")(file)
            writer = csv.writer(text, delimiter=_DELIMITERS[suffix], lineterminator="\n")
            writer.writerows(
                map(str, row) for row in (array if array.ndim == 2 else array.reshape(-1, 1))
            )
