"""The machine that stages: places and their journal, branches, joins, guesses and guards, the
protocol of values (`protocol.py`) and the registry of callees (`callees.py`). It knows no kind of
value but a choice and a poison, and no callee: it reaches all others through those two. It may
import `runtime` and the folders before that, `sizes` and `numpy`, and nothing else of `stage`.
"""

# Its bases are subclassed on import, so the one import cycle here is entered by it.
from tostatic.stage.core import records  # noqa: F401
