"""Random programs, compiled and plain."""
