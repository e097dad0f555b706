"""Runs converted code once, on abstract values, and records a Program: see docs/staging.md. Its
folders import only earlier ones, in the order core, objects, numbers, loops, arrays, arena,
containers, host, python, libraries; `driver.py` is the way in. It may import all but `passes`,
`backends` and the folders that users call.
"""

import importlib
import pkgutil

from tostatic.stage.core import callees, protocol

# A function of these folders does the staging itself, so a call of one is simply made.
callees.add([callees.Group.MODULE(__name__)], callees.DIRECT)


# Each module files its own rows and adapters on import, so a new one needs no mention elsewhere.
for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    if not protocol.waits_for_library(_module.name):
        importlib.import_module(_module.name)
