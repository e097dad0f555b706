"""The Program: typed SSA with nested blocks, its ops' schemas, the verifier and the printers.

It knows nothing of how a Program is made or run, and may import only `base/` and `errors`.
"""
