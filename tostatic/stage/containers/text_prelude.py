"""Loops over the pieces of strings, written in Python so that they are converted."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from tostatic.stage.core import callees

callees.prelude(__name__)


def add_pieces(pieces: deque[str], more: Sequence[str], at_front: bool) -> None:
    if at_front:
        pieces.extendleft(reversed(more))
    else:
        pieces.extend(more)


def add_joined(text: str, separator: str, items: Sequence[str]) -> str:
    for position, item in enumerate(items):
        if position:
            text += separator
        text += item
    return text
