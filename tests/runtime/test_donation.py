"""Arrays that only the state holds are updated in place, and all others stay as they are."""

import collections
import contextlib
import copy
import dataclasses
import signal
import sys
import threading
import types
import weakref

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax import lax

from tests.agreement import agree
from tests.conformance import harness
from tostatic import RunError, host_call, to_static
from tostatic.api import xla_runner
from tostatic.base import jaxlib_internals
from tostatic.ir.verify import verify
from tostatic.runtime import write_back
from tostatic.runtime.launching import shareable

SHAPE = 1024, 256
State = types.SimpleNamespace


@pytest.fixture(autouse=True)
def alone(monkeypatch):
    """Other tests may have left threads behind."""
    older, every = set(threading.enumerate()), threading.enumerate
    monkeypatch.setattr(threading, "enumerate", lambda: [x for x in every() if x not in older])


def large(value=1.0):
    return jnp.full(SHAPE, value, jnp.float32).block_until_ready()


def address(array):
    return array.block_until_ready().unsafe_buffer_pointer()


def copies_in(compiled):
    """Whether XLA makes room for a second array, to copy it."""
    executable = compiled._static.executables[0]
    verify(executable.by_xla.lowered.program)
    return executable.runner.donation.room >= large().nbytes


def store(state, i, row):
    state.cache = state.cache.at[i].set(row)


STORE, ROW = to_static(store), jnp.full(SHAPE[1], 7.0, jnp.float32)


def test_a_row_of_a_cache_is_written_in_place():
    class Layer(nnx.Module):
        def __init__(self):
            self.cache = nnx.Cache(large(0))

    @to_static
    def write(layer, i, row):
        layer.cache[...] = layer.cache[...].at[i].set(row)

    layer = Layer()
    first = address(layer.cache[...])
    for value in (1.0, 2.0, 3.0):
        write(layer, jnp.array(3), ROW * value)
        assert address(layer.cache[...]) == first and layer.cache[3, 0] == 7 * value
    earlier = layer.cache[...]
    write(layer, jnp.array(3), ROW)
    assert (earlier[3, 0], layer.cache[3, 0]) == (21, 7) and not copies_in(write)


HOLDS = {
    "a variable": lambda x: x,
    "a NumPy view": np.asarray,
    "a view of a view": lambda x: np.asarray(x)[3:],
    "device_get": jax.device_get,
    "a memoryview": memoryview,
    "DLPack": np.from_dlpack,
    "DLPack and back": jnp.from_dlpack,
    "device_put": lambda x: jax.device_put(x, x.device),
    "device_put twice": lambda x: jax.device_put(jax.device_put(x, x.device), x.device),
    "a view of device_put": lambda x: np.asarray(jax.device_put(x, x.device)),
    "a mesh": lambda x: jax.device_put(x, jax.NamedSharding(jax.make_mesh((1,), "a"), jax.P())),
    "its data": lambda x: x.addressable_data(0),
    "its shard": lambda x: x.addressable_shards[0].data,
    "an array of it": lambda x: jax.make_array_from_single_device_arrays(SHAPE, x.sharding, [x]),
    "a copy": copy.copy,
    "a pending result": lambda x: (x @ x.T)[:, : SHAPE[1]] / SHAPE[1] * x,
}


@pytest.mark.parametrize("hold", HOLDS.values(), ids=HOLDS)
def test_what_the_caller_holds_stays_as_it_is_and_compiles_nothing(hold):
    work, state = harness.Work(store), State(cache=large())
    STORE(State(cache=large()), jnp.array(3), ROW)
    held = hold(state.cache)
    work.during(STORE)(state, jnp.array(3), ROW)
    assert not work.compiled and state.cache[3, 0] == 7 and (np.asarray(held) == 1).all()
    second = address(state.cache)
    work.during(STORE)(state, jnp.array(4), ROW)
    assert not work.compiled and address(state.cache) == second
    assert (np.asarray(held) == 1).all()


@pytest.mark.parametrize("borrow", [jax.device_put, jnp.from_dlpack])
def test_memory_that_jax_has_borrowed_stays_as_it_is(borrow):
    (lent := shareable(SHAPE, np.float32))[:] = 1
    state = State(cache=borrow(lent))
    assert address(state.cache) == lent.ctypes.data
    STORE(state, jnp.array(3), ROW)
    assert state.cache[3, 0] == 7 and (lent == 1).all()


def test_an_accelerator_gets_a_copy_of_what_may_be_borrowed(monkeypatch):
    compiled, state = to_static(store), State(cache=jax.device_put(large(), jax.devices()[0]))
    monkeypatch.setattr(
        compiled._static.find((state, 3, ROW), {})[0].runner.donation, "_is_on_cpu", False
    )
    addresses = [address(state.cache)]
    for _ in range(2):
        compiled(state, 3, ROW)
        addresses.append(address(state.cache))
    assert addresses[0] != addresses[1] == addresses[2]


def test_a_weak_reference_never_shows_other_values():
    state, seen = State(cache=large()), []
    reference = weakref.ref(state.cache)
    with before_the_writes(lambda: seen.append(float(reference()[3, 0]))):
        STORE(state, jnp.array(3), ROW)
    assert seen == [1] and reference() is None


@contextlib.contextmanager
def before_the_writes(action):
    store_all = write_back.store_all
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(write_back, "store_all", lambda *args: (action(), store_all(*args)))
        yield


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    array: jax.Array


class Frozen(eqx.Module):
    layers: list


# Each: a nest around an array, and the objects on the way back to it.
NESTS = {
    "tuple": (lambda x: (Pair(0, x),), lambda n: [n, n[0], n[0].right]),
    "dict": (lambda x: {"b": {"w": x}, "a": [1]}, lambda n: [n, n["b"], n["b"]["w"]]),
    "list": (lambda x: [[x]], lambda n: [n, n[0], n[0][0]]),
    "deque": (lambda x: collections.deque([x]), lambda n: [n, n[0]]),
    "object": (lambda x: State(w=x), lambda n: [n, vars(n), n.w]),
    "slots": (Slotted, lambda n: [n, n.array]),
    "equinox": (lambda x: Frozen([x]), lambda n: [n, n.layers, n.layers[0]]),
}


@pytest.mark.parametrize("nest", NESTS)
@pytest.mark.parametrize("is_item", [False, True])
def test_an_array_in_a_nest_is_spared_if_any_part_of_that_is_held(nest, is_item):
    wrap, parts = NESTS[nest]

    def leaf(nest):
        return parts(nest)[-1]

    @to_static
    def grow(state):
        if is_item:
            state["nest"] = wrap(leaf(state["nest"]) + 1)
        else:
            state.nest = wrap(leaf(state.nest) + 1)

    state = State(nest=wrap(large()), other=large())
    given = dict(vars(state)) if is_item else state
    table, state = given if is_item else vars(state), None
    for depth in range(len(parts(table["nest"]))):
        first = address(leaf(table["nest"]))
        grow(given)
        assert address(leaf(table["nest"])) == first
        held = parts(table["nest"])[depth]
        grow(given)
        assert address(leaf(table["nest"])) != first
        assert leaf(table["nest"])[0, 0] == 2 * depth + 3
        del held
    assert len(grow.programs) == 1


def returns_the_old(state):
    old, state.a = state.a, state.a + 1
    return old


def keeps_the_old(state):
    state.a, state.b = state.a + 1, state.a


def keeps_the_old_nest(state):
    state.older, state.nest = state.nest, {"w": state.nest["w"] + 1}


def logs_the_old(state):
    state.log.append(state.a)
    state.a = state.a + 1


def prints_the_old(state):
    old = state.a
    state.a = old + 1
    print(old)


def raises_the_old(state):
    old, state.a = state.a, state.a + 1
    if state.a[0, 0] == 3:
        raise ValueError(old)


def swaps(state):
    state.a, state.b = state.b * 2, state.a + 1


def ties(state):
    state.a = state.b = state.a + state.b


def may_drop(state):
    state.nest = {"w": state.nest["w"] + 1} if state.a[0, 0] > 1 else state.nest
    state.a = state.a + 1


def may_move(state):
    old, state.nest = state.nest, {"w": state.nest["w"] + 1}
    state.older = old if state.a[0, 0] > 0 else {"w": state.b}


@pytest.mark.parametrize(
    "function",
    [
        returns_the_old, keeps_the_old, keeps_the_old_nest, logs_the_old, prints_the_old,
        raises_the_old, swaps, ties, may_drop, may_move,
    ],
)  # fmt: skip
def test_the_call_itself_may_keep_the_old_array(function):
    def calls():
        state = State(a=large(1), b=large(2), nest={"w": large(3)}, older=None, log=[])
        return [(state,)] * 3

    agree(function, calls, programs=2)


def test_a_nest_that_is_replaced_on_some_paths_is_updated_in_place(monkeypatch):
    def step(state, trips):
        if trips < 0:
            raise ValueError("no trips")
        for _ in range(trips):
            state.nest = {"layers": [State(w=state.nest["layers"][0].w + 1)]}

    monkeypatch.setattr(xla_runner, "_WORTH_COLLECTING", 0)
    state, compiled = State(nest={"layers": [State(w=large(0))]}), to_static(step)
    first = address(state.nest["layers"][0].w)
    for trips, total in ((2, 2), (0, 2), (-1, 2), (1, 3)):
        with contextlib.suppress(ValueError):
            compiled(state, np.int64(trips))
        assert address(state.nest["layers"][0].w) == first
        assert state.nest["layers"][0].w[5, 5] == total
    held = state.nest["layers"]
    compiled(state, np.int64(0))
    assert state.nest["layers"] is held
    compiled(state, np.int64(1))
    assert (held[0].w[5, 5], state.nest["layers"][0].w[5, 5]) == (3, 4)


def test_one_array_in_two_places():
    state = State(cache=large())
    state.first = state.cache
    STORE(state, jnp.array(3), ROW)
    assert (state.first[3, 0], state.cache[3, 0]) == (1, 7)
    add = to_static(lambda state, x: setattr(state, "cache", state.cache + x))
    add(state, state.cache)
    assert state.cache[3, 0] == 14


def test_a_finaliser_sees_the_old_values():
    class Box:
        def __init__(self, array):
            self.array = array

        def __del__(self):
            if not isinstance(self.array, jax.core.Tracer):
                seen.append(float(self.array[0, 0]))

    class Plain:
        pass

    def grow(state):
        state.box, old = Plain(), state.box
        state.box.array = old.array + 1

    seen, state = [], State(box=Box(large()))
    compiled = to_static(grow)
    compiled.get_program(state)
    assert not compiled._static.executables[0].plan.replaced


# Failures. `at` is a Python int or NumPy's, so that using it can fail.

TABLE = np.arange(4)


def fails_then_sets(state, at):
    state.a = state.a.at[TABLE[at]].set(ROW)


def fails_then_clips(state, at):
    state.a = state.a.at[TABLE[at] * 600].add(ROW, mode="clip")


def fails_then_slices(state, at):
    a = lax.dynamic_update_slice(state.a, ROW[None], (TABLE[at] - 2000, 0))
    state.a = lax.dynamic_update_slice(a, ROW[None] * 2, (TABLE[at], 0))


def fails_then_scales(state, at):
    state.a = state.a * TABLE[at] + 1


def fails_then_loops(state, at):
    count = TABLE[at]
    while count > 0:
        state.a, count = state.a + 1, count - 1


def fails_between_writes(state, at):
    state.a = state.a.at[TABLE[at // 2]].add(1)
    state.b = state.b.at[TABLE[at]].add(1)


def fails_after_computing(state, at):
    new = state.a.at[1].add(1)
    state.a = new.at[TABLE[at]].add(1)


def fails_at_the_end(state, at):
    new = state.a.at[1].add(1)
    TABLE[at + int(new[1, 0] < 0)]
    state.a = new


def checks_after_each_write(state, at):
    for k in range(3):
        state.a = lax.dynamic_update_slice(state.a, ROW[None] + k, (TABLE[at // (3 - k)], 0))
        state.b = state.b.at[TABLE[at // (4 - k)]].add(state.a[1])


def reads_then_writes(state, at):
    oldest = state.a[at]
    state.a = state.a.at[at].set(ROW)
    state.b = state.b.at[0].add(oldest)


def counts_last(state, at):
    b = state.b * 0.5 + 1
    a = state.a + b
    state.a, state.b, state.count = a, b, TABLE[at]


def fails_in_one_arm(state, at):
    if at % 2:
        state.a = state.a.at[TABLE[at]].add(1)
    else:
        state.a = state.a * 2


def leaves_early(state, at):
    if at > 4:
        raise KeyError("too far")
    if at == 1:
        return
    state.a = state.a.at[at].add(1)
    assert at != 2
    state.b = state.b + 1


def chooses_afterwards(state, at):
    new = state.a * 2
    if at % 2:
        state.a = new


def prints_and_fails(state, at):
    print(at)
    state.a = state.a.at[TABLE[at]].add(1)


FAILING = [
    fails_then_sets, fails_then_clips, fails_then_slices, fails_then_scales, fails_then_loops,
    fails_between_writes, fails_after_computing, fails_in_one_arm, leaves_early,
    chooses_afterwards, prints_and_fails, fails_at_the_end, checks_after_each_write,
    reads_then_writes, counts_last,
]  # fmt: skip


def ramp():
    return jnp.arange(SHAPE[0] * SHAPE[1], dtype=jnp.float32).reshape(SHAPE)


@pytest.mark.parametrize("function", FAILING)
def test_the_state_after_an_exception_is_that_of_plain_code(function):
    ours, theirs, compiled = (
        State(a=ramp(), b=ramp()),
        State(a=ramp(), b=ramp()),
        to_static(function),
    )
    for at in map(np.int64, (1, 9, 2, 5, 3, 20, 0)):
        first, errors = address(ours.a), []
        for run, state in ((compiled, ours), (function, theirs)):
            try:
                run(state, at)
            except (IndexError, KeyError, AssertionError) as error:
                errors.append(type(error))
        assert errors[::2] == errors[1::2]
        assert (ours.a == theirs.a).all() and (ours.b == theirs.b).all()
        if function not in (fails_then_clips, fails_at_the_end):
            assert address(ours.a) == first and not copies_in(compiled)


@pytest.mark.parametrize("is_written_first", [False, True])
def test_a_retry_with_more_capacity_finds_the_state_as_it_was(is_written_first):
    def collect(state, limit):
        if is_written_first:
            state.a = state.a.at[0].add(1)
        found, x = [], limit * 0
        while x < limit:
            found.append(x)
            x += 1
        state.b = state.b.at[0].add(len(found))
        return len(found)

    compiled, state = to_static(collect), State(a=large(), b=large())
    assert [compiled(state, jnp.array(n)) for n in (3, 3000)] == [3, 3000]
    assert "capacity" in compiled._static.reason
    assert (state.a[0, 0], state.b[0, 0]) == (1 + 2 * is_written_first, 3004)


def test_the_state_outlasts_running_out_of_memory(monkeypatch):
    def step(state, x):
        state.a = state.a + jnp.sort(jnp.outer(x, x), 0)[0, 0]

    monkeypatch.setattr("tostatic.runtime.launching.most_bytes", lambda platform: 2**56)
    state = State(a=large())
    with pytest.raises(RunError, match="out of memory"):
        to_static(step)(state, jnp.ones(2**23))
    assert (state.a == 1).all()


def refuse(_):
    raise ValueError


@pytest.mark.parametrize(
    "call_out",
    [
        lambda x: host_call(refuse, x),
        lambda x: jax.debug.callback(refuse, x),
        jax.jit(lambda x: jax.experimental.io_callback(refuse, None, x)),
    ],
)
def test_a_program_that_runs_other_code_gets_no_buffer(call_out):
    def step(state):
        call_out(state.a[0, 0])
        state.a = state.a + 1

    compiled = to_static(step)
    compiled.get_program(State(a=large()))
    [executable] = compiled._static.executables
    assert executable.plan.replaced and not executable.runner.donation


def test_small_arrays_are_left_alone():
    compiled, state = to_static(store), State(cache=jnp.zeros((8, SHAPE[1])))
    compiled(state, 3, ROW)
    assert not compiled._static.executables[0].plan.replaced


# Other code that runs meanwhile


def test_another_thread_may_read_the_state_at_any_time():
    state, asked, seen = State(cache=large()), threading.Event(), []

    def read():
        asked.wait()
        seen.append(float(state.cache[3, 0]))

    STORE(State(cache=large()), jnp.array(3), ROW)
    (reader := threading.Thread(target=read)).start()
    with before_the_writes(lambda: (asked.set(), reader.join())):
        STORE(state, jnp.array(3), ROW)
    assert seen == [1] and state.cache[3, 0] == 7


def test_a_program_that_is_compiled_among_threads_takes_no_buffer():
    """It would need a copy of each on every call."""
    compiled, state = to_static(store), State(cache=large())
    (thread := threading.Timer(60, id)).start()
    compiled(state, 3, ROW)
    thread.cancel()
    thread.join()
    assert not compiled._static.executables[0].runner.donation


def test_the_thread_of_a_progress_bar_is_no_obstacle():
    done, state = threading.Event(), State(cache=large())
    monitor = type("TMonitor", (threading.Thread,), {"__module__": "tqdm._monitor"})
    monitor.run = lambda self: done.wait()
    (thread := monitor()).start()
    first = address(state.cache)
    STORE(state, jnp.array(3), ROW)
    done.set()
    thread.join()
    assert address(state.cache) == first


def loops(state, i, row):
    while row[0] < 9:
        state.cache, row = state.cache.at[i].set(row), row + 5


@pytest.mark.skipif(sys.platform == "win32", reason="it needs SIGUSR1")
@pytest.mark.parametrize("function", [store, loops])
def test_a_signals_handler_sees_a_whole_state(function):
    def step(state, i, row):
        function(state, i, row)
        state.count = state.count + 1

    def save(*_):
        seen.append((float(state.cache[3, 0]), int(state.count)))

    state, seen, compiled = State(cache=large(), count=jnp.array(0)), [], to_static(step)
    usual = signal.signal(signal.SIGUSR1, save)
    try:
        with before_the_writes(lambda: signal.raise_signal(signal.SIGUSR1)):
            compiled(state, jnp.array(3), ROW)
        assert signal.getsignal(signal.SIGUSR1) is save
    finally:
        signal.signal(signal.SIGUSR1, usual)
    assert seen == [(7, 1) if function is store else (1, 0)]


@pytest.mark.parametrize("function", [store, loops])
@pytest.mark.parametrize("moment", ["before", "after"])
def test_ctrl_c_leaves_a_whole_state(function, moment, request):
    # A job in the background of a shell starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def step(state, i, row):
        state.count = state.count + 1
        function(state, i, row)

    def launch(*inputs):
        if moment == "before":
            signal.raise_signal(signal.SIGINT)
        outcome = jitted(*inputs)
        if moment == "after":
            signal.raise_signal(signal.SIGINT)
        return outcome

    state, compiled = State(cache=large(), count=jnp.array(0)), to_static(step)
    compiled(state, jnp.array(2), ROW)
    runner, first = compiled._static.executables[0].runner, address(state.cache)
    jitted, runner.jitted = runner.jitted, launch
    with pytest.raises(KeyboardInterrupt):
        compiled(state, jnp.array(3), ROW)
    assert (address(state.cache), state.count, state.cache[2, 0]) == (first, 2, 7)
    assert state.cache[3, 0] == 7 or function is loops  # That may stop before its first trip.


# Models


@pytest.mark.parametrize("is_guarded", [False, True])
def test_a_training_step_updates_parameters_and_moments_in_place(is_guarded):
    def step(model, optimizer, x):
        loss, grads = nnx.value_and_grad(lambda model: (model(x) ** 2).mean())(model)
        if not is_guarded or jnp.isfinite(loss):
            optimizer.update(model, grads)
        return loss

    def start():
        model = nnx.Linear(*SHAPE, rngs=nnx.Rngs(0))
        return model, nnx.Optimizer(model, optax.adamw(0.1), wrt=nnx.Param)

    def addresses():
        return [address(x) for x in jax.tree.leaves(nnx.state(ours)) if x.shape == SHAPE]

    ours, theirs, compiled = start(), start(), to_static(step)
    first = addresses()
    for value in (1.0, np.nan if is_guarded else 3.0, 2.0):
        x = jnp.full((2, SHAPE[0]), value, jnp.float32)
        np.testing.assert_allclose(compiled(*ours, x), step(*theirs, x), rtol=1e-4)
    assert len(first) == 3 and addresses() == first
    np.testing.assert_allclose(ours[0].kernel[...], theirs[0].kernel[...], atol=1e-4)


def test_a_weight_that_the_backward_pass_reads_is_not_copied():
    def step(state, x):
        grads = jax.grad(lambda ws: (jnp.tanh(x @ ws[0]) @ ws[1].T).sum())(state.weights)
        state.weights = [w - g / 8 for w, g in zip(state.weights, grads)]

    ours, theirs = (State(weights=[large(2.0**-10), large(0.5)]) for _ in range(2))
    compiled, x = to_static(step), jnp.ones((2, SHAPE[0]))
    compiled(ours, x), step(theirs, x)
    np.testing.assert_allclose(ours.weights, theirs.weights, rtol=1e-4)
    text = compiled._static.executables[0].runner.lower([x, *ours.weights]).compile().as_text()
    assert " copy(%inputs" not in text


def test_a_loop_of_numpys_before_it_is_no_obstacle():
    @to_static
    def step(state, values):
        total = 0.0
        for i in range(len(values)):
            total = total * 0.5 + values[i] if values[i] > total else total - 1
        state.a = state.a + total

    state, values = State(a=large()), np.arange(50_000.0)
    first = address(state.a)
    step(state, values)
    assert step._static.executables[0].preamble and address(state.a) == first


def test_without_a_way_to_see_sharing_nothing_is_donated(monkeypatch):
    monkeypatch.setattr(jaxlib_internals, "_layout", lambda: None)
    compiled, state = to_static(store), State(cache=large())
    compiled(state, 3, ROW)
    assert not compiled._static.executables[0].runner.donation


def test_sharded_arrays(python):
    source = """
        import types, jax, jax.numpy as jnp, numpy as np
        from tostatic import to_static

        TABLE = np.arange(4)

        def step(state, at):
            state.a = state.a * 2 + TABLE[at]

        def addresses(array):
            return [shard.unsafe_buffer_pointer() for shard in array._arrays]

        for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
            mesh = jax.make_mesh((2,), "x", axis_types=(kind,))
            place, compiled = jax.NamedSharding(mesh, jax.P("x")), to_static(step)
            state = types.SimpleNamespace(a=jnp.ones((1024, 256), device=place))
            first = addresses(state.a)
            compiled(state, np.int64(0))
            try:
                compiled(state, np.int64(9))
            except IndexError:
                is_placed = state.a.sharding.is_equivalent_to(place, 2)
                print(addresses(state.a) == first, is_placed, end=" ")
            for hold in (
                lambda x: x.addressable_shards[1].data,
                lambda x: x.addressable_data(1),
                lambda x: np.asarray(x.addressable_data(1)),
                lambda x: jax.device_put(x.addressable_data(1), jax.devices()[1]),
                lambda x: jax.device_put(x, jax.NamedSharding(mesh, jax.P("x", None))),
            ):
                held = hold(state.a)
                compiled(state, np.int64(0))
                print(int(np.asarray(held).max()), end=" ")

        # The state starts uncommitted, and each result lies elsewhere.
        mesh = jax.make_mesh((2,), "x", axis_types=(jax.sharding.AxisType.Auto,))
        follow = to_static(lambda state, x, at: setattr(state, "a", state.a + x + TABLE[at]))
        for place in (*jax.devices(), *(jax.NamedSharding(mesh, jax.P(x)) for x in (None, "x"))):
            state = types.SimpleNamespace(a=jnp.ones((1024, 256)))
            x = jnp.ones((1024, 256), device=place)
            try:
                follow(state, x, np.int64(9))
            except IndexError:
                assert not state.a.committed and (np.asarray(state.a) == 1).all()
            follow(state, x, np.int64(1))
            assert state.a.devices() == x.devices() and (np.asarray(state.a) == 3).all()
    """
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    assert python(source, environment=flags) == "True True 2 4 8 16 32 " * 2
