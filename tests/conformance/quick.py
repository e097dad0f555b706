"""The harness's verdicts, sooner.

The harness profiles every call, to see whether the function's Python body runs. That slows staging
several times over, and once the body has been seen there is nothing more to learn.
"""

import gc
import sys

from tests.conformance import harness

judge = harness.judge
_on_frame = harness.Work.on_frame


def _until_seen(work, frame, event, argument):
    _on_frame(work, frame, event, argument)
    if work.bodies:
        sys.setprofile(None)


harness.Work.on_frame = _until_seen
gc.set_threshold(20_000)  # As `tests/conftest.py` does for the other tests.
