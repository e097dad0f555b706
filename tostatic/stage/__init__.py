"""TODO."""

import importlib
import pkgutil

from tostatic.stage.core import callees, protocol

callees.add([callees.Group.MODULE(__name__)], callees.DIRECT)


# Each module files its own rows and adapters on import, so a new one needs no mention elsewhere.
for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    if not protocol.waits_for_library(_module.name):
        importlib.import_module(_module.name)
