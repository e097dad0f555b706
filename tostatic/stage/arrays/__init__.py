"""NumPy's and JAX's arrays as staged values: their views, indexing and order in memory, and how
they come in, merge and go out. It may import `core`, `objects`, `numbers` and `loops`.
"""

# It subclasses `elements.ArrayKind` on import, so the one import cycle here is entered by it.
from tostatic.stage.arrays import ndarrays  # noqa: F401
