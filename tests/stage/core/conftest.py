import pytest

from tostatic.stage.core import attempts
from tostatic.stage.core.lessons import Lessons
from tostatic.stage.core.trace import recording
from tostatic.stage.libraries.jax.jax_trace import JaxBuilder


@pytest.fixture
def builder():
    """An attempt at staging, with no function in it."""
    with attempts.fresh(Lessons()):
        recording.builder = recording.root = JaxBuilder()
        with recording.builder.installed():
            yield recording.builder
