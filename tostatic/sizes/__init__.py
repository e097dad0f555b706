"""Arrays whose size is known only at run time, as padded buffers, and JAX code run on them.

`padded.py` has the type, and `replay.py` the way in. It works on JAX's arrays and knows nothing of
staging, so it may import only `base/` and `errors`.
"""
