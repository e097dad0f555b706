"""Turns a Program into a JAX function."""
