"""Lists, deques, dicts, sets, tuples and strings. A container's contents are fixed `Items`, `Rows`
of run-time length, or a `Table` of run-time keys, and `contents.py` says what all three answer.
What needs a loop is in the two preludes. It may import `arrays` and the folders before that.
"""
