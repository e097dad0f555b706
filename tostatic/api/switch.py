"""The one global switch."""

from __future__ import annotations

import os
import threading
import types
import weakref
from collections.abc import Callable

state = types.SimpleNamespace(
    enabled=os.environ.get("TOSTATIC_ENABLE", "1").lower() not in ("0", "false", "off")
)
# The last one holds. Threads leave their `with` blocks in any order, so each block takes out its
# own setting, where putting back what it found could leave the switch off for good. A setting
# whose maker is gone was a plain call.
_settings: list[tuple[Callable[[], object], bool]] = [(lambda: None, state.enabled)]
_lock = threading.Lock()


class enable_to_static:
    """Turn compilation on or off, at once and for every thread. In a `with`, until its end."""

    def __init__(self, flag: bool) -> None:
        if not isinstance(flag, bool):
            raise TypeError(f"the switch takes True or False, not {flag!r}")
        with _lock:
            both = zip(_settings, _settings[1:])
            _settings[:-1] = [this for this, later in both if this[0]() or later[0]()]
            _settings.append((weakref.ref(self), flag))
            state.enabled = flag

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        with _lock:
            for position in [i for i, (maker, _) in enumerate(_settings) if maker() is self]:
                del _settings[position]
                while _settings[position:] and not _settings[position][0]():
                    del _settings[position]
            state.enabled = _settings[-1][1]
