import pytest

from tostatic.api import executable, kernel_launch


@pytest.fixture(autouse=True)
def with_kernels(monkeypatch, verify_after_each_pass):
    monkeypatch.setenv("TOSTATIC_KERNELS", "1")


@pytest.fixture
def with_capacities(monkeypatch):
    """As for a program whose kernel cannot grow its lists itself."""
    monkeypatch.setattr(executable, "kernel_for", lambda x, _: kernel_launch.kernel_for(x, None))
