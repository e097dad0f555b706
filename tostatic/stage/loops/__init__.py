"""Loops: how one is unrolled or recorded, what it may iterate over, and how Ctrl-C stops it. It may
import `core`, `objects` and `numbers`, and nothing else of `stage`.
"""
