import pytest


@pytest.fixture(autouse=True)
def verified(verify_after_each_pass):
    """Every test of a pass also runs the verifier after each one."""
