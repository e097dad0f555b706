"""Outside containers that grow with each call need few programs."""

import collections
from types import SimpleNamespace

from tests.stage.changes import vector
from tests.stage.scenario import scenario


@scenario
def a_deque_that_fills_needs_few_programs(compiled):
    recent, replay = collections.deque(maxlen=8), collections.deque(maxlen=4)

    def f(x):
        recent.append(x.sum())
        replay.append(x * 2)
        return sum(recent) / len(recent)

    f = compiled(f)
    means = [f(vector() * step) for step in range(10)]
    assert len(getattr(f, "programs", ())) <= 3
    return means, recent, replay


@scenario
def a_history_whose_end_is_read_needs_few_programs(compiled):
    history, log, seen, clock = [], {}, set(), SimpleNamespace(step=0)

    def f(x):
        change = x - history[-1]["x"] if history else x
        history.append({"x": x * 2, "rose": change.sum() > 0})
        clock.step += 1
        log[clock.step] = change.max()
        seen.add(int(x[0]) % 4)
        return len(history), [entry["rose"] for entry in history[-3:-1]]

    f = compiled(f)
    results = [f(vector() * (step % 5)) for step in range(12)]
    assert len(getattr(f, "programs", ())) <= 4
    history.clear()
    return results, f(vector()), history, log, seen


@scenario
def a_history_that_is_read_whole_after_all(compiled):
    history = []

    def f(x):
        if x[0] > 1:
            history.append(x + len(history))
        return history[-2] if len(history) > 1 else x, sum(history)

    f = compiled(f)
    return [f(vector() * step) for step in range(5)], history
