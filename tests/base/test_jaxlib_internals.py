"""What we assume of how jaxlib lays out an array, and of how Python counts references."""

import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tostatic.base import jaxlib_internals, python_internals


@pytest.mark.parametrize(
    "share",
    [
        np.from_dlpack,
        lambda x: jax.device_put(x, x.device),
        lambda x: jax.device_put(x, jax.NamedSharding(jax.make_mesh((1,), "a"), jax.P())),
        lambda x: jax.make_array_from_single_device_arrays(x.shape, x.sharding, [x]),
    ],
)
def test_a_shared_buffer_is_seen(share):
    array = jnp.arange(64.0).block_until_ready()
    assert jaxlib_internals.owns_buffers(array)
    other = share(array)
    assert not jaxlib_internals.owns_buffers(array) and not jaxlib_internals.owns_buffers(other)


def test_a_buffer_is_owned_again_when_the_other_array_has_gone():
    array = jnp.arange(64.0).block_until_ready()
    jax.device_put(array, array.device)
    assert jaxlib_internals.owns_buffers(array)
    array.delete()
    assert not jaxlib_internals.owns_buffers(array)


def test_a_donated_array_can_be_made_whole():
    array = jnp.arange(64.0)
    result = jax.jit(jnp.negative, donate_argnums=0)(array)
    assert array.is_deleted()
    jaxlib_internals.become(array, result)
    assert array[1] == -1


def test_xla_does_not_write_to_borrowed_memory():
    memory = np.zeros(128, np.float32)
    lent = memory[-memory.ctypes.data % 64 // 4 :][:64]
    array = jax.device_put(lent)
    assert array.unsafe_buffer_pointer() == lent.ctypes.data
    assert jax.jit(lambda x: x + 1, donate_argnums=0)(array)[0] == 1 and not memory.any()


def test_each_reference_is_counted():
    held = object()
    counts = list(map(sys.getrefcount, [object(), held]))
    assert counts == [python_internals.IN_ONE_LIST, python_internals.IN_ONE_LIST + 1]


def test_a_thread_tells_whose_code_it_runs():
    threads = threading.Thread(target=test_each_reference_is_counted), threading.Timer(0, id)
    assert list(map(python_internals.module_of_thread, threads)) == [__name__, "threading"]


def test_copies_are_like_their_originals():
    with jax.enable_x64(True):
        wide = jnp.arange(4.0)
    arrays = [wide, jnp.full(4, 1.0), jax.device_put(np.arange(4), jax.devices()[0])]
    with jax.transfer_guard("disallow"):
        copies = jaxlib_internals.copies(arrays)
    for array, copy in zip(arrays, copies, strict=True):
        assert (copy.aval, copy.committed) == (array.aval, array.committed)
        assert copy.unsafe_buffer_pointer() != array.unsafe_buffer_pointer()
        assert copy.tolist() == array.tolist()


def test_a_new_client_runs_what_is_placed_on_it():
    device = jaxlib_internals.cpu_of_a_new_client()
    place = jax.sharding.make_single_device_sharding(device)
    doubled = jax.jit(lambda x: x * 2, out_shardings=place)(np.float32(1))
    assert doubled == 2 and doubled.device.client is not jax.devices()[0].client
