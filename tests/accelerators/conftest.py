import importlib.util

# Only the environment of `make accelerators` has XLA's GPU compiler.
collect_ignore = [] if importlib.util.find_spec("jax_cuda13_plugin") else ["test_h100.py"]
