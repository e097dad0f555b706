"""Lists, deques, dicts, sets, tuples and strings. A container's contents are fixed `Items`, `Rows`
of run-time length, or `Stored` in the arena, and `contents.py` says what all three answer.
What needs a loop is in the preludes. It may import `arena` and the folders before that.
"""
