"""Python's syntax and standard library."""
