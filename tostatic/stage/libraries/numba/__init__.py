"""Numba's functions, which compile from their Python source with the meaning that Numba gives it.
These files are imported only once Numba is. They may import `jax`, `stdlib` and `numpy` of
`libraries`, and nothing imports them.
"""

from tostatic.stage.core import protocol

for _name in ("dispatchers", "machine_numbers", "numba_frame", "numba_prelude", "overloads"):
    protocol.adapts_later("numba", f"{__name__}.{_name}")
