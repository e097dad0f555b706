"""Calls that a program asks the host to make while it runs: `host_call`, printing, logging, clocks,
warnings and random draws. Their other half is in `runtime`. Of `stage` it may import the folders
from `core` to `containers`.
"""
