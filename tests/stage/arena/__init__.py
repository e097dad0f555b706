"""Tests of `tostatic/stage/arena`."""
