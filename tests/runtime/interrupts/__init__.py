"""Ctrl-C stops a running loop, as a `KeyboardInterrupt` between two of its trips.

The loops here never end by themselves, so a test that fails does so by the time limit.
"""
