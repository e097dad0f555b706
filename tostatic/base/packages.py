"""The libraries that are built on JAX, and known to us."""

# Traced as they are: they work on JAX's tracers, and are pure apart from their arguments.
TRACED = {"jax", "jaxlib", "flax", "equinox", "optax", "chex", "jaxtyping", "einops", "ml_dtypes"}
TRACED.add("jax2onnx")  # Once imported, it stands in for some of JAX's functions.
