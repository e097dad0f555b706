"""The program's own memory for objects that staging cannot follow one by one: its cells, how values
lie in them, and its lists and hash tables. `runtime/arena.py` has the layout. What needs a loop is
in the preludes. It may import `arrays` and the folders before that.
"""
