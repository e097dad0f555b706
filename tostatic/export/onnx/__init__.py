"""From a jaxpr to an ONNX model that computes the same.

A rule says what a primitive is in terms of simpler ones and of ONNX's own operators (`nodes.py`),
as ordinary JAX code. `graph.py` applies the rules until only those operators are left. A primitive
with no rule is refused: each rule is tested against XLA on NaN, ties, overflow and bad indices.
"""
