"""`pytest --quick`: the unit tests, and an even sample of every other file.

It is a rule and not a list, so new tests join by themselves. Mark one `slow` to keep it out.
"""

import collections

from tests import ROOT

UNIT_FOLDERS = [ROOT / "tests" / name for name in ("base", "ir", "passes", "stage/core")]
STRIDE = 10


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run the unit tests and a sample")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("quick"):
        return
    seen, chosen, others = collections.Counter(), [], []
    for item in items:
        if item.get_closest_marker("slow"):
            others.append(item)
            continue
        is_unit = any(map(item.path.is_relative_to, UNIT_FOLDERS))
        (chosen if is_unit or seen[item.path] % STRIDE == 0 else others).append(item)
        seen[item.path] += 1
    config.hook.pytest_deselected(items=others)
    items[:] = chosen
