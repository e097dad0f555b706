"""Ctrl-C stops a running loop, as a `KeyboardInterrupt` between two of its trips.

The loops here never end by themselves, so a test that fails does so by the time limit.
"""

import asyncio
import contextlib
import itertools
import os
import signal
import subprocess
import sys
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tostatic import ConversionError, InputSpec, host_call, load, save, to_static

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU polls")
FEW, ENDLESS = np.int64(3), np.int64(2**62)


@pytest.fixture(autouse=True)
def usual_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert signal.set_wakeup_fd(-1) == -1


@contextlib.contextmanager
def pressing(times=1, delay=0.25):
    def press():
        for _ in range(times):
            time.sleep(delay)
            os.kill(os.getpid(), signal.SIGINT)

    finger = threading.Thread(target=press)
    finger.start()
    try:
        yield
    finally:
        finger.join()


def warm(function, make=lambda: np.zeros(4), **options):
    compiled = to_static(function, **options)
    for _ in range(2):  # The numbers that change become inputs.
        compiled(make(), FEW)
    return compiled


def counted(state, n):
    for _ in range(n):
        state[0] = (state[0] * 1.1 + 1) % 7
        state[1] += 1
        state[2] += 1
    state[3] = 1


def with_a_condition(state, n):
    while state[1] < n:
        state[1:3] += 1
    state[3] = 1


def left_by_a_break(state, n):
    while True:
        if state[1] >= n:
            state[3] = 1
            break
        state[1] += 1
        state[2] += 1


def innermost_of_a_nest(state, n):
    for _ in range(100):
        for j in range(n):
            state[0] = (state[0] * 1.1 + j) % 7
            state[1] += 1
            state[2] += 1
        state[3] += 1


def in_a_generator(state, n):
    def steps():
        for i in itertools.count():
            if i == n:
                return
            yield 1

    for step in steps():
        state[1] += step
        state[2] += step
    state[3] = 1


def drawing(state, n):
    for _ in range(n):
        state[0] = np.random.random()
        state[1:3] += 1
    state[3] = 1


def printing(state, n):
    for i in range(n):
        state[1] += 1
        if i % 1000 == 0:
            print(end="")
        state[2] += 1
    state[3] = 1


LOOPS = [counted, with_a_condition, left_by_a_break, innermost_of_a_nest, in_a_generator]


@pytest.mark.parametrize("function", [*LOOPS, drawing, printing])
def test_earlier_writes_stand_and_later_ones_are_not_made(function):
    compiled, state = warm(function), np.zeros(4)
    with pytest.raises(KeyboardInterrupt) as raised, pressing():
        compiled(state, ENDLESS)
    assert state[1] == state[2] > 0 and state[3] == 0
    assert any(entry.name.startswith((function.__name__, "steps")) for entry in raised.traceback)
    compiled(state := np.zeros(4), FEW)
    function(expected := np.zeros(4), FEW)
    assert state[1:].tolist() == expected[1:].tolist()


class Trainer:
    def __init__(self):
        self.steps, self.weights, self.is_done = np.int64(0), jnp.zeros(3, int), False


def test_objects_are_left_as_they_were_at_that_point():
    def train(trainer, n):
        while trainer.steps != n:
            trainer.steps += 1
            trainer.weights = trainer.weights + 1
        trainer.is_done = True

    compiled, trainer = warm(train, Trainer), Trainer()
    with pytest.raises(KeyboardInterrupt), pressing():
        compiled(trainer, ENDLESS)
    assert trainer.weights[0] == trainer.steps.astype(np.int32) != 0 and not trainer.is_done


def test_a_loop_whose_results_are_unused_is_still_run():
    def settles(state, n):
        x = state[0]
        while x != n:
            x = (x + 1) % 7
        return True

    compiled = warm(settles)
    with pytest.raises(KeyboardInterrupt), pressing():
        compiled(np.zeros(4), ENDLESS)


def test_an_array_that_only_another_path_writes_is_left_alone():
    def function(state, n):
        if n == ENDLESS:
            while True:
                pass
        state[:] = np.sqrt(state + n)

    compiled, state = warm(function), np.ones(4)
    with pytest.raises(KeyboardInterrupt), pressing():
        compiled(state, ENDLESS)
    assert state.tolist() == [1] * 4


def test_handlers_run_and_later_loops_go_on():
    def function(state, n):
        try:
            counted(state, n)
        except ValueError:
            return "another"
        except KeyboardInterrupt:
            for _ in range(FEW):
                state[3] += 2
            return "stopped"
        finally:
            state[0] = -1
        return "finished"

    compiled, state = warm(function), np.zeros(4)
    with pressing():
        assert compiled(state, ENDLESS) == "stopped"
    assert state[0] == -1 and state[1] > 0 and state[3] == 6
    assert compiled(state, FEW) == "finished"


def test_each_interrupt_is_taken_once():
    def function(state, n):
        for _ in range(FEW):
            with contextlib.suppress(KeyboardInterrupt):
                counted(state, n)
            state[3] += 10
            if state[3] == 20:
                counted(state, n)

    compiled, state = warm(function), np.zeros(4)
    with pytest.raises(KeyboardInterrupt), pressing(3):
        compiled(state, ENDLESS)
    assert state[3] == 20


def test_a_handler_takes_no_interrupt_from_before_its_try():
    def function(state, n):
        counted(state, n)
        try:
            counted(state, n)
        except KeyboardInterrupt:
            state[3] = 5

    compiled, state = warm(function), np.zeros(4)
    with pytest.raises(KeyboardInterrupt), pressing():
        compiled(state, ENDLESS)
    assert state[3] == 0


def test_an_endless_loop_gives_its_list_to_the_handler():
    def function(state, n):
        seen = []
        try:
            while True:
                state[1] += 1
                if state[1] < 5:
                    seen.append(state[1])
                if state[1] == n:
                    raise KeyboardInterrupt
        except KeyboardInterrupt:
            return seen

    compiled = warm(function)
    with pressing():
        assert compiled(np.zeros(4), ENDLESS) == [1, 2, 3, 4]


def test_a_host_call_is_interrupted_inside():
    def wait(n):
        threading.Event().wait(1000 if n == ENDLESS else 0)

    def function(state, n):
        state[0] = 1
        try:
            host_call(wait, n)
        except KeyboardInterrupt:
            state[1] = 1

    compiled, state = warm(function), np.zeros(4)
    with pressing():
        compiled(state, ENDLESS)
    assert state.tolist() == [1, 1, 0, 0]


def test_the_users_own_handler_decides():
    presses = []

    def second_time(number, frame):
        presses.append(threading.current_thread())
        if len(presses) == 2:
            sys.exit(7)

    compiled, state = warm(counted), np.zeros(4)
    signal.signal(signal.SIGINT, second_time)
    with pytest.raises(SystemExit, match="7"), pressing(2):
        compiled(state, ENDLESS)
    assert signal.signal(signal.SIGINT, signal.default_int_handler) is second_time
    assert presses == [threading.main_thread()] * 2 and state[1] > 0


def test_an_alarm_that_raises_stops_the_loop_too():
    def time_is_up(number, frame):
        raise TimeoutError

    compiled, state = warm(counted), np.zeros(4)
    before = signal.signal(signal.SIGALRM, time_is_up)
    signal.setitimer(signal.ITIMER_REAL, 0.25)
    with pytest.raises(TimeoutError):
        compiled(state, ENDLESS)
    assert signal.signal(signal.SIGALRM, before) is time_is_up
    assert state[1] == state[2] > 0 and state[3] == 0


def test_clean_up_that_cannot_be_compiled_is_refused_only_if_it_names_ctrl_c():
    def tidy(state, n):
        is_done = False
        try:
            counted(state, n)
            is_done = True
        finally:
            if not is_done:
                os.remove("scratch")

    def named(state, n):
        try:
            counted(state, n)
        except KeyboardInterrupt:
            os.remove("scratch")

    compiled = to_static(tidy)
    compiled(state := np.zeros(4), FEW)
    assert state[1] == FEW
    with pytest.raises(KeyboardInterrupt, match="has not run"), pressing():
        compiled(state, ENDLESS)
    assert state[1] == state[2] > FEW
    with pytest.raises(ConversionError, match="remove"):
        to_static(named)(state, FEW)


def test_an_event_loop_keeps_its_signals():
    compiled, heard = warm(counted), []
    loop = asyncio.new_event_loop()
    loop.add_signal_handler(signal.SIGUSR1, heard.append, True)
    with pytest.raises(KeyboardInterrupt), pressing():
        compiled(np.zeros(4), ENDLESS)
    signal.raise_signal(signal.SIGUSR1)
    loop.run_until_complete(asyncio.sleep(0.01))
    loop.close()
    assert heard == [True]


def test_other_threads_are_not_interrupted():
    def until_told(state, n):
        while not host_call(told.is_set, result=InputSpec([], "bool")):
            state[1] += 1
        state[3] = 1

    told, state, compiled = threading.Event(), np.zeros(4), warm(counted)
    other = threading.Thread(target=to_static(until_told), args=(state, ENDLESS))
    other.start()
    with pytest.raises(KeyboardInterrupt), pressing():
        compiled(np.zeros(4), ENDLESS)
    told.set()
    other.join()
    assert state[3] == 1


@pytest.mark.parametrize("function", [counted, left_by_a_break])
def test_a_loaded_program(function, tmp_path):
    save(function, tmp_path / "saved", [np.zeros(4), FEW])
    loaded, state = load(tmp_path / "saved"), np.zeros(4)
    loaded(np.zeros(4), FEW)
    with pytest.raises(KeyboardInterrupt), pressing():
        loaded(state, ENDLESS)
    assert state[1] == state[2] > 0 and state[3] == 0


def test_a_loaded_program_runs_its_handler_or_says_that_it_has_not(tmp_path):
    def function(state, n, is_loud):
        try:
            counted(state, n)
        except KeyboardInterrupt:
            state[3] = 5
            if is_loud:
                print("stopped")

    def loaded(is_loud):
        save(function, tmp_path / "saved", [np.zeros(4), FEW, is_loud], platforms=["cpu"])
        (program := load(tmp_path / "saved"))(np.zeros(4), FEW, is_loud)
        return program

    quiet, loud, state = loaded(False), loaded(True), np.zeros(4)
    with pressing():
        quiet(state, ENDLESS, False)
    assert state[3] == 5
    with pytest.raises(KeyboardInterrupt, match="has not run"), pressing():
        loud(state, ENDLESS, True)


def settled(x, n):
    steps = 0
    while steps != n:
        x, steps = jnp.sin(x) + 1, (steps + 1) % 7
    return x.sum()


def stops(function):
    """Of `function(x, n)`, which must do as `settled` does beneath some transformation."""
    before = function(jnp.ones(2), jnp.int32(3))
    with pytest.raises(KeyboardInterrupt), pressing():
        jax.block_until_ready(function(jnp.ones(2), jnp.int32(-1)))
    np.testing.assert_array_equal(function(jnp.ones(2), jnp.int32(3)), before)
    return before


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("transform", [jax.grad, lambda f: jax.vmap(f, (0, None))])
def test_beneath_a_transformation(transform, x64):
    with jax.enable_x64(x64):
        expected = transform(settled)(jnp.ones(2), 3)
        inside = to_static(lambda x, n: transform(settled)(x, n))
        for function in (inside, transform(to_static(settled))):
            np.testing.assert_allclose(stops(function), expected, 1e-6)


def test_nothing_is_printed_after_it_beneath_a_transformation(capsys):
    def function(x, n):
        total = settled(x, n)
        if total > 0:
            print("settled")
        return total

    stops(to_static(lambda x, n: jax.grad(function)(x, n)))
    assert capsys.readouterr().out == "settled\n" * 2
    gradient = jax.grad(to_static(function))
    gradient(jnp.ones(2), jnp.int32(3))
    with pytest.raises(KeyboardInterrupt), pressing(delay=2):  # It is compiled for each call.
        gradient(jnp.ones(2), jnp.int32(-1))
    assert capsys.readouterr().out == "settled\n"


def test_a_backward_pass():
    def slow_backwards(x, n):
        for _ in range(n):
            x = stuck(x, n)
        return x.sum()

    def forever(n, cotangent):
        return jax.lax.while_loop(lambda x: (n == 2) & (x[0] < 2), jnp.sin, cotangent), None

    stuck = jax.custom_vjp(lambda x, n: x)
    stuck.defvjp(lambda x, n: (x, n), forever)
    compiled = to_static(slow_backwards)
    assert compiled(jnp.ones(2), jnp.int32(1)) == 2
    jax.grad(compiled)(jnp.ones(2), jnp.int32(1))
    with pytest.raises(KeyboardInterrupt), pressing():
        jax.grad(compiled)(jnp.ones(2), jnp.int32(2)).block_until_ready()


def test_a_gradient_that_was_cut_short_is_never_used():
    def train(model, limits):
        try:
            for n in limits:
                model.weights = model.weights - jax.grad(settled)(model.weights, n)
                model.steps += 1
        except KeyboardInterrupt:
            model.is_done = True

    def model():
        (made := Trainer()).weights = jnp.ones(2)
        return made

    compiled, ours, theirs = to_static(train), model(), model()
    compiled(model(), jnp.array([1, 2, 3]))
    with pressing():
        compiled(ours, jnp.array([1, 2, -1]))
    train(theirs, [1, 2])
    assert ours.steps == 2 and ours.is_done
    np.testing.assert_allclose(ours.weights, theirs.weights, 1e-6)


def test_a_program_saved_with_gradients(tmp_path):
    save(settled, tmp_path / "saved", [jnp.ones(2), jnp.int32(3)], gradients=True)
    loaded = load(tmp_path / "saved")
    np.testing.assert_allclose(stops(loaded), settled(jnp.ones(2), 3), 1e-6)
    np.testing.assert_allclose(stops(jax.grad(loaded)), jax.grad(settled)(jnp.ones(2), 3), 1e-6)


def test_a_file_of_version_1():
    loaded = load(os.path.join(os.path.dirname(__file__), "export", "version1.tostatic"))
    before = loaded["settle"](np.full((1, 2), 9.0))
    with pytest.raises(KeyboardInterrupt), pressing():
        loaded["settle"](np.full((1, 2), np.inf))
    assert loaded["settle"](np.full((1, 2), 9.0)).tolist() == before.tolist()


def on_two_devices():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    kinds = jax.sharding.AxisType
    for kind, plain in [(kinds.Auto, settled), (kinds.Explicit, jax.grad(settled))]:
        with jax.set_mesh(jax.make_mesh((2,), ("rows",), axis_types=(kind,))):
            compiled = to_static(lambda x, n, f=plain: f(jax.device_put(x, jax.P("rows")), n))
            np.testing.assert_allclose(stops(compiled), plain(jnp.ones(2), 3), 1e-6)


def test_sharded_arrays():
    code = "import test_interrupts; test_interrupts.on_two_devices()"
    settings = {**os.environ, "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    command, home = [sys.executable, "-c", code], os.path.dirname(__file__)
    subprocess.run(command, cwd=home, env=settings, check=True, timeout=200)


def test_a_loop_that_is_proved_short_does_not_look():
    def scan_back(x, stride):
        j = len(x) - 1
        while j >= 0 and x[j] > 0:
            j -= stride
        return j

    def polls(stride):
        compiled = to_static(scan_back)
        assert compiled(np.arange(50), stride) == 0
        return compiled._static.executables[0].polls

    assert not polls(1) and polls(np.int64(1))


def test_a_program_for_any_size():
    compiled = warm(counted, input_spec=[InputSpec([None], "float64")])
    compiled(state := np.zeros(9), FEW)
    with pytest.raises(KeyboardInterrupt), pressing():
        compiled(state, ENDLESS)
    assert state[1] > FEW


def test_a_handler_does_not_stand_in_the_way_of_a_transformation():
    def halved(x):
        try:
            while x > 1:
                x = x / 2
        except KeyboardInterrupt:
            print("stopped")
            return None
        return x

    compiled = to_static(halved)
    assert compiled(jnp.float32(3)) == 0.75
    assert jax.jit(jax.grad(compiled))(3.0) == 0.25


@pytest.mark.parametrize("name", ["printing", "drawing"])
def test_the_process_ends_as_python_does(name):
    code = (
        f"from test_interrupts import *\nf = warm({name})\nwith pressing(): f(np.zeros(4), ENDLESS)"
    )
    code = f"import signal; signal.signal(2, signal.default_int_handler)\n{code}"
    command, home = [sys.executable, "-c", code], os.path.dirname(__file__)
    done = subprocess.run(command, cwd=home, capture_output=True, text=True, timeout=100)
    assert done.returncode == -signal.SIGINT and done.stderr.endswith("KeyboardInterrupt\n")
