"""Lists and deques that grow from call to call: replay memories, histories and caches."""

import collections
import dataclasses
import operator
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.conformance import harness
from tests.long_tier import LONG, later
from tostatic import to_static

Transition = collections.namedtuple("Transition", "state action reward done")


@dataclasses.dataclass
class Record:
    state: np.ndarray
    reward: float


def host(step):
    return np.arange(3.0) + step


def device(step):
    return jnp.asarray(np.arange(3, dtype=np.float32) + step)


def follow(step, make, inputs=host, calls=12, most=4, between=None):
    """Call it again and again on one container, compiled and plain. most: of the stagings."""
    compiled, seen, programs = to_static(step), [], set()
    for function in (step, compiled):
        random.seed(0)
        memory, rng, outcomes = make(), np.random.default_rng(0), []
        for number in range(calls):
            if between:
                between(memory, number)
            given = inputs(number)
            names = {id(x): at for at, x in enumerate([*memory, given])}
            before = list(memory)  # Its ids must stay its own.
            try:
                result = function(memory, rng, given)
            except (IndexError, ValueError) as error:
                result = type(error)
            kept = [names.get(id(x)) for x in memory if not isinstance(x, (int, float))]
            outcomes.append(harness.snapshot((result, list(memory)[-20:], kept, len(before))))
            programs.update(compiled._static.executables)
        seen.append(dict(enumerate([*outcomes, random.random(), rng.random()])))
    assert not (found := list(harness.differences(*seen, "calls", 1e-5))), found[:3]
    assert len(programs) <= most, len(programs)


def ring(size=5):
    return lambda: collections.deque(maxlen=size)


def filled(item, count=300, kind=list):
    return lambda: kind(map(item, range(count)))


# Sampling


def one_at_random(memory, rng, x):
    memory.append(x)
    return memory[rng.integers(len(memory))] * 2


@pytest.mark.parametrize("inputs", [host, device])
@pytest.mark.parametrize("make", [ring(), *later(list)])
def test_one_item_is_drawn(make, inputs):
    follow(one_at_random, make, inputs)


@pytest.mark.parametrize("inputs", [host, *later(device)])
def test_one_item_of_many_is_looked_up(inputs):
    follow(one_at_random, filled(inputs), inputs, most=1)


def learn(memory, rng, x):
    action = int(rng.integers(3)) if rng.random() < 0.5 else x.argmax()
    memory.append(Transition(x, action, float(x[0]) if x[0] > 6 else 0, x[0] > 4))
    if len(memory) < 4:
        return None
    batch = Transition(*zip(*random.sample(memory, 4)))
    return np.stack(batch.state), np.array(batch.action), sum(batch.reward), any(batch.done)


def test_a_batch_of_transitions_whose_numbers_differ_in_type():
    follow(learn, ring(8), most=6)


def test_a_batch_of_jaxs_arrays_may_be_short():
    def step(memory, rng, x):
        memory.append((x, x.sum()))
        states, rewards = zip(*random.sample(list(memory), min(len(memory), 6)))
        return jnp.stack(states) * jnp.array(rewards)[:, None]

    follow(step, ring(8), device, most=3)


@pytest.mark.parametrize(
    "item, state",
    [
        (lambda x: {"state": x, "tag": "new"}, operator.itemgetter("state")),
        *later(
            (lambda x: Record(x, 1.0), operator.attrgetter("state")),
            (lambda x: [x, None], operator.itemgetter(0)),
        ),
    ],
)
def test_items_that_are_objects(item, state):
    def step(memory, rng, x):
        memory.append(item(x))
        chosen = rng.choice(len(memory), 130, replace=False)
        return np.stack([state(memory[i]) for i in chosen]), state(
            random.choices(memory, k=2)[1]
        ) + 1

    follow(step, filled(lambda k: item(host(k))), calls=4, most=1)


def test_a_sample_that_is_too_large_raises_after_the_append():
    def step(memory, rng, x):
        memory.append(x)
        return np.stack(random.sample(memory, 6))

    follow(step, list, calls=8, most=3)


def test_a_list_that_serves_as_a_ring():
    def step(memory, rng, x):
        if len(memory) < 6:
            memory.append(None)
        memory[int(x[0]) % 6] = x, 1.0
        return np.stack([state for state, _ in random.choices(memory, k=3)])

    follow(step, list, most=3)


def test_an_episode_appends_and_samples_in_a_loop():
    def step(memory, rng, x):
        total = 0.0
        while rng.random() < 0.8:
            memory.append((x + total, total))
            total += sum(state[0] - reward for state, reward in random.sample(memory, 3)) / 100
        return total

    follow(step, filled(lambda k: (host(k), 0.5), kind=lambda x: collections.deque(x, 300)), most=2)


def test_a_long_memory_of_numbers_is_sampled():
    def step(memory, rng, x):
        memory.append((int(x[0]), x[1].item()))
        memory.pop(0)
        return [a * b for a, b in random.sample(memory, 3)]

    follow(step, filled(lambda k: (k, k / 2)), most=1)


def test_items_are_drawn_by_their_priorities():
    def step(memory, rng, x):
        memory.append((x, x[0] + 1))
        weights = np.array([weight for _, weight in memory])
        return sum(memory[i][0] for i in rng.choice(len(memory), 3, p=weights / weights.sum()))

    follow(step, ring(8), most=2)


def test_only_the_items_that_are_drawn_are_looked_at():
    memory = [host(k) for k in range(300)]
    step = to_static(lambda memory, i: memory[i] + 1)
    step(memory, np.int64(0))
    memory[5:] = [None] * 1000
    assert step(memory, np.int64(3))[0] == 4
    assert len(step.programs) == 1


# Reading all


def test_a_history_of_jaxs_scalars():
    def step(history, rng, x):
        history.append(jnp.sin(x[0]))
        return min(history), np.mean(history), np.mean(history[-3:]), history[0]

    follow(step, lambda: [float("inf")], device, most=4)


def test_a_history_of_floats():
    def step(history, rng, x):
        history.append(float(np.sin(x[0])))
        return min(history), np.mean(history[-3:])

    follow(step, list, most=3)


@pytest.mark.parametrize("inputs, stack", [(device, jnp.stack), *later((host, np.stack))])
def test_a_cache_is_appended_to_and_stacked(inputs, stack):
    def step(cache, rng, x):
        cache.append(x / 9)
        keys = stack(cache)
        return jax.nn.softmax(keys @ x / 99) @ keys

    follow(step, list, inputs, calls=70 if LONG and inputs is host else 6, most=4)


def test_a_cache_that_is_returned_keeps_its_items():
    step = to_static(lambda cache, x: (longer := cache + [x], jnp.stack(longer[-2:]).sum()))
    cache, given = [], list(map(device, range(8)))
    for x in given:
        old, (cache, total) = cache, step(cache, x)
        assert len(cache) == len(old) + 1 and total == jnp.stack(cache[-2:]).sum()
    assert all(map(operator.is_, cache, given)) and len(step.programs) == 3


def test_items_go_at_both_ends():
    def step(memory, rng, x):
        memory.append(x)
        memory.append(x * 2)
        last = memory.pop() if x[0] % 3 == 0 else x
        first = memory.popleft() if x[0] % 4 == 0 else x
        if x[0] == 9:
            memory.clear()
        return first + last, len(memory)

    follow(step, collections.deque, most=4)


# What could tell a copy from its original


def test_an_item_of_another_shape_turns_up():
    def between(memory, number):
        if number == 2:
            memory[:] = [np.ones(k % 2 + 1) for k in range(8)]

    def step(memory, rng, x):
        print("called")
        return random.choice(memory).sum() + rng.random()

    follow(step, filled(host), calls=4, between=between)


def test_a_batch_is_drawn_once_though_an_item_does_not_fit():
    def between(memory, number):
        memory.append(np.ones(1 if number < 4 else 2))

    def step(memory, rng, x):
        return sum(item.sum() for item in random.sample(memory, min(len(memory), 6)))

    follow(step, list, calls=5, between=between)


def test_an_item_that_is_drawn_is_written_to():
    def step(memory, rng, x):
        memory.append(x)
        memory[rng.integers(len(memory))][0] += 1

    follow(step, list, calls=4)


@pytest.mark.parametrize("part", [lambda x: x, lambda x: x[1:]])
def test_an_item_that_is_drawn_is_returned(part):
    step, memory = to_static(lambda memory, i: part(memory[i])), []
    for k in range(4):
        memory.append(host(k))
        assert np.shares_memory(step(memory, np.int64(0)), memory[0])


@pytest.mark.parametrize("count", [2, 300])
def test_an_array_that_is_written_to_is_an_item_too(count):
    def step(memory, at, x):
        x += 1
        return memory[at] * 1

    compiled, memory = to_static(step), list(map(host, range(count)))
    for k in range(4):
        memory.append(host(k))
        assert compiled(memory, np.int64(1), host(k))[0] == 1
    memory[:] = memory[:3]
    assert compiled(memory, np.int64(1), memory[1])[0] == 2


def test_an_item_is_compared_by_identity():
    step, memory = to_static(lambda memory, x: memory[0] is x), []
    for k in range(4):
        memory.append(host(k))
        assert step(memory, memory[0]) and not step(memory, host(0))


def test_the_items_are_rearranged():
    def step(memory, rng, x):
        memory.append(x)
        memory.reverse()

    follow(step, list, device, calls=4)
