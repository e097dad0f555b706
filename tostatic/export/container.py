"""The bytes of a saved file: a header, a JSON manifest and arrays. See docs/file_format.md."""

from __future__ import annotations

import hashlib
import json
import math
import os
import struct
from collections.abc import Sequence
from io import BufferedIOBase
from typing import IO, Any

import jax
import numpy as np

from tostatic.errors import ArtifactError
from tostatic.export.files import replacing
from tostatic.runtime.launching import shareable

Manifest = dict[str, Any]  # As JSON has it.
Array = np.ndarray | np.number | np.bool_ | jax.Array
VERSION = 6
MAGIC = b"\x89TOSTAT\n"
MANIFEST_BYTES = 2**24
_HEADER = struct.Struct("<8sIQQ")  # Magic, version, the manifest's size and the file's.
_START = _HEADER.size + hashlib.sha256().digest_size
DTYPES = {
    name: np.dtype(name)
    for name in """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64
    complex64 complex128 bfloat16 float8_e4m3fn float8_e5m2 int4 uint4""".split()  # noqa: SIM905
}


def write(path: str | os.PathLike[str], manifest: Manifest, arrays: Sequence[Array]) -> None:
    with replacing(path) as file:
        write_to(file, manifest, arrays)


def write_to(file: IO[bytes], manifest: Manifest, arrays: Sequence[Array]) -> None:
    """Only one array at a time is copied to the host."""
    table = [_describe(array) for array in arrays]
    text = json.dumps({**manifest, "arrays": table}, separators=(",", ":")).encode()
    if len(text) > MANIFEST_BYTES:
        raise ValueError(f"the manifest would take {len(text):,} bytes. Keep long lists as arrays.")
    header = _HEADER.pack(MAGIC, VERSION, len(text), _START + len(text) + sum(map(_size, table)))
    file.write(header + hashlib.sha256(header + text).digest() + text)
    for array in arrays:
        file.write(_bytes(on_host(array)).data)


def _is_key(array: Array) -> bool:
    return isinstance(array, jax.Array) and not isinstance(array.dtype, np.dtype)


def on_host(array: Array) -> np.ndarray:
    return np.asarray(jax.random.key_data(array) if _is_key(array) else array, order="C")


def _bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _describe(array: Array) -> Manifest:
    data = on_host(array)
    return {
        "dtype": data.dtype.name,
        "shape": list(data.shape),
        "library": "jax" if isinstance(array, jax.Array) else "numpy",
        "key": str(jax.random.key_impl(array)) if _is_key(array) else None,
        "sha256": hashlib.sha256(_bytes(data).data).hexdigest(),
    }


def _size(entry: Manifest) -> int:
    shape = entry["shape"]
    if len(shape) > 64 or not all(type(n) is int and 0 <= n < 2**63 for n in shape):
        raise ValueError("an array's shape is not one")
    return math.prod(shape) * DTYPES[entry["dtype"]].itemsize


def read(file: BufferedIOBase, name: str) -> tuple[Manifest, list[Array], int]:
    """The manifest, the arrays and the version. No size is believed until the file is that long."""
    actual = file.seek(0, os.SEEK_END)
    file.seek(0)
    start = file.read(_START)
    if not start or not MAGIC.startswith(start[: len(MAGIC)]):
        raise ArtifactError(f"{name} is not a tostatic file")
    if len(start) < _START:
        raise ArtifactError(f"{name} is truncated: it ends inside its header")
    _, version, length, total = _HEADER.unpack_from(start)
    is_cut = actual < min(total, _START + length)
    if not is_cut:
        text = file.read(min(length, MANIFEST_BYTES, actual))
        if hashlib.sha256(start[: _HEADER.size] + text).digest() != start[_HEADER.size :]:
            raise ArtifactError(f"{name} is altered: its manifest does not match its checksum")
    if actual < total:
        raise ArtifactError(f"{name} is truncated: it has {actual:,} of its {total:,} bytes")
    if actual > total:
        raise ArtifactError(f"{name} is altered: {actual - total:,} bytes follow its end")
    if version > VERSION:
        raise ArtifactError(
            f"{name} is too new: its format is version {version}, and this tostatic reads up to "
            f"version {VERSION}. Upgrade tostatic."
        )
    manifest = json.loads(text)
    if sum(map(_size, manifest["arrays"])) != total - _START - length:
        raise ValueError("the sizes of its arrays do not add up")
    arrays = [_read_array(file, name, *entry) for entry in enumerate(manifest["arrays"])]
    return manifest, arrays, version


def _read_array(file: BufferedIOBase, name: str, position: int, entry: Manifest) -> Array:
    size = _size(entry)
    data = shareable((size,), np.uint8)
    if file.readinto(data.data) != size or hashlib.sha256(data.data).hexdigest() != entry["sha256"]:
        raise ArtifactError(f"{name} is altered: array {position} does not match its checksum")
    array = data.view(DTYPES[entry["dtype"]]).reshape(entry["shape"])
    if entry["library"] == "numpy":
        return array
    with jax.enable_x64(True):
        placed = jax.device_put(array).block_until_ready()
    return jax.random.wrap_key_data(placed, impl=entry["key"]) if entry["key"] else placed
