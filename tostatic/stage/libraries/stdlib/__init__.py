"""The standard library's rows: which native functions and methods are pure or refused, and those
that are written again in Python. It may import `libraries.jax`, and the folders before `libraries`.
"""
