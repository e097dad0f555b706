"""Python's numbers at run time."""
