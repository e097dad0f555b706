"""The run time: all that the host does around a compiled or a loaded program. `plan.py` describes a
call as data, and `runner.py` carries it out, with the guards, recipes, write-back, host calls,
copies of classes, Ctrl-C and placement beside them. It may import `errors`, `base/` and `ir/`, and
no compiler code.
"""
