"""Runs converted code once, on abstract values, and records a Program.

Python's constructs call one another in a circle, and so do these modules. They therefore import
each other whole, and use each other only inside functions.
"""

# noqa: F401  The circle is entered here.
from tostatic.stage import flow, registered_calls  # noqa: F401
