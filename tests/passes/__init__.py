"""Each pass: before and after, and what it must leave alone."""
