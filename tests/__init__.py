"""The tests, in folders that mirror the package's. Scripts run as `python -m tests.FOLDER.NAME`.

`numpy/` and `stage/numbers/` have no `__init__.py`. Python prefers any regular package or module to
such a folder, so they cannot shadow NumPy or the standard library, wherever a command is run.
"""

from pathlib import Path

ROOT = Path(__file__).parents[1]
