"""Arrays whose size is known only at run time."""
