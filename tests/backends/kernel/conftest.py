import pytest


@pytest.fixture(autouse=True)
def with_kernels(monkeypatch, verify_after_each_pass):
    monkeypatch.setenv("TOSTATIC_KERNELS", "1")
