import signal

import jax
import pytest


@pytest.fixture(autouse=True)
def usual_handler():
    if jax.default_backend() != "cpu":
        pytest.skip("only a CPU polls")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert signal.set_wakeup_fd(-1) == -1
