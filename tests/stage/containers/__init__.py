"""Containers of run-time length."""
