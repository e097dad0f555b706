"""The back end that makes machine code of a NumPy program, with llvmlite, for this CPU.

A kernel is one custom call in an XLA program. It has true sizes, works in the caller's own memory,
and calls NumPy's routines where those are the fastest. It may import the passes and the run time,
and nothing of XLA's back end.
"""
