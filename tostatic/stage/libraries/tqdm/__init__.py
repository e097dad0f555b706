"""The rows for tqdm, which are imported only once that is. Nothing imports this folder."""

from tostatic.stage.core import protocol

protocol.adapts_later("tqdm", f"{__name__}.progress_bars")
