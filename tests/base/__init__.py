"""Limits, settings and the private interfaces of other libraries."""
