"""The one global switch."""

from __future__ import annotations

import os
import types
from typing import Any

state = types.SimpleNamespace(
    enabled=os.environ.get("TOSTATIC_ENABLE", "1").lower() not in ("0", "false", "off")
)


class enable_to_static:
    """Turn compilation on or off, at once and for every thread. In a `with`, until its end."""

    def __init__(self, flag: bool) -> None:
        if not isinstance(flag, bool):
            raise TypeError(f"the switch takes True or False, not {flag!r}")
        self._before, state.enabled = state.enabled, flag

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: Any) -> None:
        state.enabled = self._before
