"""The table of what the host does with files: opening, writing, saving and moving them."""

from __future__ import annotations

import csv
import io
import json
import os
import pickle
import shutil
from typing import Any

import numpy as np

from tostatic.stage.core import bridges, exceptions, recipes
from tostatic.stage.core.callees import Args, Effects, Keywords, rule_for
from tostatic.stage.host import services
from tostatic.stage.host.effects import Call
from tostatic.stage.host.services import COUNT, NOTHING, TRUTH, instance, string

_WRITER = type(csv.writer(io.StringIO()))
_BYTES = instance(bytes)


def opened(call: Call) -> object:
    """For `open` and its like, whose mode tells the class of the file."""
    given = {**dict(zip(("mode", "buffering"), call.args[2:])), **call.kwargs}
    mode, buffering = bridges.constant((given.get("mode", "r"), given.get("buffering", -1)))
    kind: type
    if "b" not in str(mode):
        kind = io.TextIOWrapper
    elif buffering == 0:
        kind = io.FileIO
    else:
        kind = io.BufferedReader if "r" in mode else io.BufferedWriter
        kind = io.BufferedRandom if "+" in mode else kind
    return instance(kind)(call)


_OF_FILES: dict[str, services.Gives] = {
    **dict.fromkeys(["write", "seek", "tell", "truncate", "fileno"], COUNT),
    **dict.fromkeys(["writelines", "flush", "close"], NOTHING),
    **dict.fromkeys(["isatty", "readable", "writable", "seekable"], TRUTH),
    **services.AS_MANAGER,
}
_contents: services.Gives
for _contents, _kinds in (
    (string, [io.TextIOWrapper, io.StringIO]),
    (_BYTES, [io.BufferedWriter, io.BufferedReader, io.BufferedRandom, io.FileIO, io.BytesIO]),
):
    for _kind in _kinds:
        _methods = _OF_FILES | dict.fromkeys(["read", "getvalue"], _contents)
        services.describe(_kind, _methods, {"closed": TRUTH}, services.entered)
services.describe(_WRITER, {"writerow": COUNT, "writerows": NOTHING})

_SAVING: list[Any] = [json.dump, pickle.dump, np.save, np.savez, np.savez_compressed, np.savetxt]
_CHANGING: list[Any] = [os.makedirs, os.mkdir, os.remove, os.unlink, os.rename, os.replace]
_CHANGING += [os.rmdir, os.fsync, shutil.rmtree]
services.serve({
    open: opened,
    io.StringIO: instance(io.StringIO),
    io.BytesIO: instance(io.BytesIO),
    csv.writer: instance(_WRITER),
    pickle.dumps: _BYTES,
    os.path.getsize: COUNT,
    **dict.fromkeys([*_SAVING, *_CHANGING], NOTHING),
    **dict.fromkeys([shutil.copy, shutil.copy2, shutil.copyfile, shutil.move], services.unused),
    **dict.fromkeys([os.path.exists, os.path.isfile, os.path.isdir], TRUTH),
})  # fmt: skip


@rule_for(json.dumps, effects=Effects.PURE)
def _dumps(function: Any, args: Args, kwargs: Keywords) -> object:
    """Unlike a format, it raises for many values, so it cannot wait until its text is needed."""
    call, recipe = services.call_of(function, args, kwargs), recipes.Recipe(is_live=False)
    build = recipe.of((call.args, tuple(call.kwargs.items())))
    if recipe.outputs or recipe.uses_outside or call.is_users:
        return string(call)
    args, named = recipes.on_samples(build, recipe)
    return exceptions.natively(function, *args, **dict(named))
