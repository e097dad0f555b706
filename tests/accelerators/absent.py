"""Programs for devices that are not here.

A call gets the form that the device would get, and runs it on the CPU. That shows whether our own
passes are right. The same form then goes to XLA's compiler for the device, and is never run there.
"""

import contextlib
import copy
import dataclasses
import functools
import os
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

from tests.conformance import harness
from tostatic import to_static
from tostatic.api import xla_runner
from tostatic.backends.xla import host, offloading
from tostatic.backends.xla.lowering import lower

_H100 = """
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 13 } dnn_version_info { major: 9 minor: 22 }
gpu_device_info {
  cuda_compute_capability { major: 9 } core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 l2_cache_size: 52428800
  device_memory_size: 85049802752 memory_bandwidth: 3352320000000
}"""
_OPTIONS = {"xla_gpu_autotune_level": 0}  # Tuning would run kernels.


@contextlib.contextmanager
def as_for(platform, is_chosen=False):
    """Calls in this block get the form for that platform. It gives the list of those forms."""
    made = []

    def lower_for(program, target):
        elsewhere = {"platform": platform, "polls": False, "is_chosen": is_chosen}
        made.append(lower(program, dataclasses.replace(target, **elsewhere)))
        return made[-1]

    without_kernels = mock.patch.dict(os.environ, TOSTATIC_KERNELS="0")
    with without_kernels, mock.patch.object(xla_runner, "lower", lower_for):
        yield made


def form_for(platform, function, *args, is_chosen=False):
    return form_for_all(platform, function, [args], is_chosen)


def form_for_all(platform, function, calls, is_chosen=False):
    """The form of the last call. Each is first seen to do what the plain function does."""
    static = to_static(function)
    with as_for(platform, is_chosen) as made:
        for args in calls:
            got, want = _outcome(static, args), _outcome(function, args)
            assert not [*harness.differences(want, got, "", None)]
    return made[-1]


def _outcome(function, args):
    own = copy.deepcopy(args)
    try:
        result = function(*own)
    except (AssertionError, IndexError, ValueError) as error:
        result = type(error).__name__, str(error).partition("\n")[0]
    return harness.snapshot((result, own))


def _callback(function, outline, *args, **_):
    """Stands for a callback, which only a real device's client can register."""
    shapes, tree = jax.tree.flatten(outline)
    call = jax.ffi.ffi_call("xla_ffi_python_gpu_callback", shapes, has_side_effect=True)
    return jax.tree.unflatten(tree, call(*args, index=np.uint64(0)))


@contextlib.contextmanager
def _traced(form, sharding=None):
    types = [x.type for x in form.program.inputs] + [jax.typeof(np.int32(0))]
    shapes = [
        jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding, weak_type=x.weak_type)
        for x in types
    ]
    with (
        jax.enable_x64(form.is_wide or jax.enable_x64.value),
        mock.patch.object(host, "io_callback", _callback),
        mock.patch.object(offloading, "io_callback", _callback),
    ):
        yield jax.jit(lambda *xs: form(xs[:-1], xs[-1]), keep_unused=True).trace(*shapes)


@functools.cache
def h100():
    found = topologies.get_topology_desc("h100", "cuda", target_config=_H100, topology="1x1x1")
    return jax.sharding.SingleDeviceSharding(found.devices[0])


def compiled(lowered):
    """The optimised HLO of what has been lowered for `h100()`."""
    return lowered.compile(_OPTIONS).as_text()


def compiled_for_h100(form):
    with _traced(form, h100()) as traced:
        return compiled(traced.lower())


def lowered_for_tpu(form):
    """Its StableHLO."""
    with _traced(form) as traced:
        return traced.lower(lowering_platforms=("tpu",)).as_text()
