"""The docs, the examples, installing and importing."""
