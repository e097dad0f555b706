"""Passes that only XLA needs: each trades a loop or a branch for what XLA runs faster.

They are for a Program that has been through `passes/`. Most of them need one that nothing will
transform any more.
They may import `passes/` and what it may, and of the back end only its interface.
"""
