"""The language itself: what the hooks of converted code mean (`frame.py`), variables, operators,
calls of functions and classes, the builtins and the debugger. It asks each value's kind through the
protocol. It may import every folder of `stage` but `libraries`.
"""
