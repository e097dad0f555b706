"""Writes a model, with each weight going from its array straight to the file."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import IO

import numpy as np
import onnx
from onnx import helper

from tostatic.export import files
from tostatic.export.onnx.graph import described

Piece = bytes | np.ndarray
_PAGE = 4096  # A runtime can map external data that starts on one.


def checked(
    graph: onnx.GraphProto, weights: Mapping[str, np.ndarray], opset: int, notes: dict[str, str]
) -> onnx.ModelProto:
    """A model that still lacks its weights."""
    opsets = [helper.make_opsetid("", opset)]
    version = helper.find_min_ir_version_for(opsets)
    model = helper.make_model(
        graph, opset_imports=opsets, ir_version=version, producer_name="tostatic"
    )
    helper.set_model_props(model, notes)
    model.graph.input.extend(described(weights, weights.values()))
    onnx.checker.check_model(model, full_check=True)
    del model.graph.input[len(graph.input) :]
    return model


def write(
    path: str | os.PathLike[str], model: onnx.ModelProto, weights: Mapping[str, np.ndarray]
) -> None:
    """If that is too much for one file, the weights go into another, named `path` and `.data`."""
    whole = pieces(model, weights)
    with files.replacing(path) as file:
        if not weights or _length(whole) <= onnx.checker.MAXIMUM_PROTOBUF:
            return _put(file, whole)
        with files.replacing(beside := f"{os.fspath(path)}.data") as data:
            for name, array in weights.items():
                tensor = model.graph.initializer.add()
                tensor.CopyFrom(_header(name, array))
                data.write(bytes(-data.tell() % _PAGE))
                place = os.path.basename(beside), data.tell(), array.nbytes
                for key, value in zip(("location", "offset", "length"), place):
                    tensor.external_data.add(key=key, value=str(value))
                tensor.data_location = onnx.TensorProto.EXTERNAL
                _put(data, [array])
            file.write(model.SerializeToString())
            file.flush()  # A full disk must show before either old file is replaced.


def _header(name: str, array: np.ndarray) -> onnx.TensorProto:
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnx.TensorProto(name=name, dims=array.shape, data_type=kind)


def pieces(model: onnx.ModelProto, weights: Mapping[str, np.ndarray]) -> list[Piece]:
    """Protobuf would hold the weights three times over. A message is only its fields in a row."""
    graph: list[Piece] = [model.graph.SerializeToString()]
    for name, array in weights.items():
        header = _header(name, array).SerializeToString()
        data = _field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, [array])
        graph += _field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, [header, *data])
    rest = onnx.ModelProto()
    rest.CopyFrom(model)
    rest.ClearField("graph")
    return [rest.SerializeToString(), *_field(onnx.ModelProto.GRAPH_FIELD_NUMBER, graph)]


def _field(number: int, pieces: list[Piece]) -> list[Piece]:
    """In protobuf's wire format, as a field that gives its length."""
    return [_varint(number << 3 | 2), _varint(_length(pieces)), *pieces]


def _varint(n: int) -> bytes:
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + _varint(n >> 7)


def _length(pieces: Sequence[Piece]) -> int:
    return sum(len(x) if isinstance(x, bytes) else x.nbytes for x in pieces)


def _put(file: IO[bytes], pieces: Sequence[Piece]) -> None:
    for x in pieces:
        file.write(x if isinstance(x, bytes) else np.ascontiguousarray(x).data)
