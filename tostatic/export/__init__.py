"""Saved programs: `saving` writes them, and `loading` runs them without their source."""
