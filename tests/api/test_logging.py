"""The log of a compilation's steps."""

import re

import jax.monitoring
import numpy as np
import pytest

import tostatic
from tests.api.samples import halved
from tostatic import to_static


@pytest.mark.parametrize(
    ("kernels", "steps"),
    [
        ("0", ["staging", "running passes", "lowering", "compiling with XLA"]),
        ("1", ["staging", "making a kernel"]),
    ],
)
def test_each_stage_is_logged_before_it_starts_and_then_with_its_time(
    kernels, steps, logged, monkeypatch
):
    monkeypatch.setenv("TOSTATIC_KERNELS", kernels)
    f = to_static(halved)
    f(np.float32(9))
    assert logged() == []
    tostatic.set_verbosity(1)
    f(np.float64(9))
    f(np.float64(8))
    assert [re.sub(r"\d+\.\d+", "T", line) for line in logged()] == [
        "halved: compiling again, because the type of value changed",
        *(f"halved: {step} {end}" for step in steps for end in ("...", "took T s")),
    ]
    tostatic.set_verbosity(2)
    f(np.float16(9))
    assert any(line.startswith("halved: remove_exits took") for line in logged())


def test_logging_compiles_nothing_twice(logged):
    events = []

    def listen(event, *_, **details):
        if event.endswith("backend_compile_duration") and "halved" in str(details):
            events.append(event)

    tostatic.set_verbosity(1)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        to_static(halved)(np.float64(9))
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert len(events) == 1


def test_the_log_reaches_the_terminal_without_any_setup(python):
    source = """
        import sys, numpy, tostatic
        sys.stderr = sys.stdout
        tostatic.set_verbosity(1)
        tostatic.to_static(lambda x: x + 1)(numpy.ones(2))
    """
    assert "<lambda>: staging took" in python(source)


def test_an_application_that_logs_everything_sees_our_steps_only_if_it_asks(python):
    printed = python("""
        import logging, sys
        import numpy as np
        import tostatic

        logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(name)s %(message)s")
        double = tostatic.to_static(lambda x: x * 2)
        double(np.ones(1))
        print("asking")
        logging.getLogger("tostatic").setLevel(logging.INFO)
        double(np.ones(2))
    """)
    before, after = printed.split("asking")
    assert "tostatic" not in before and "tostatic <lambda>: staging" in after
