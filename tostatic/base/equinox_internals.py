"""Every use of what is private to Equinox. It holds only names, and so imports nothing."""

LAYER_MODULES = ("equinox.nn.",)
ROTARY = "equinox.nn._embedding", "RotaryPositionalEmbedding"  # Where it is defined.
FILTER_MODULE = "equinox._filters"  # Its functions tell arrays from Python's numbers.

# The classes of what its transformations make. The sets add to JAX's of the same names.
REVERSING = frozenset(["_GradWrapper", "_ValueAndGradWrapper"])
HAS_AUX = "_has_aux"  # A field of those.
MAPPING = "_VmapWrapper"
TRANSFORMING = REVERSING | {MAPPING}
JITTED, CHECKPOINTED, DECORATED_METHOD = "_JitWrapper", "_CheckpointWrapper", "Partial"

# The fields in which `filter_checkpoint` keeps its function, and each of its options.
CHECKPOINT_FUNCTION = "_fun"
CHECKPOINT_OPTIONS = {"prevent_cse": "_prevent_cse", "policy": "_policy"}
