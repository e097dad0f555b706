"""Adapters and rows for Flax, each imported only once its part of Flax is. It may import the other
folders of `libraries`, and nothing imports it.
"""

from tostatic.stage.core import protocol

protocol.adapts_later("flax.linen", f"{__name__}.flax_linen")
protocol.adapts_later("flax.linen", f"{__name__}.linen_streams")
protocol.adapts_later("flax.nnx", f"{__name__}.flax_nnx")
protocol.adapts_later("flax.struct", f"{__name__}.flax_struct")
