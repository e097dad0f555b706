from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def by_xla_alone(request, monkeypatch):
    """The tests outside `kernel/` are of XLA's back end."""
    if Path(__file__).with_name("kernel") not in request.path.parents:
        monkeypatch.setenv("TOSTATIC_KERNELS", "0")
