"""The `tostatic` command."""
