"""The journal, the join and refusals."""
