"""TODO."""

# Its bases are subclassed on import, so the one import cycle here is entered by it.
from tostatic.stage.core import records  # noqa: F401
