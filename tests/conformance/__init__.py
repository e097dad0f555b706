"""The conformance suite. `cases/`, `harness.py` and `run.py` also run alone, outside any package.

So they know the harness as plain `harness`, and that name is given to it here.
"""

import sys

from tests.conformance import harness

sys.modules["harness"] = harness
