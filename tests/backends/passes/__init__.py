"""XLA's own passes: before and after, and what each must leave alone."""
