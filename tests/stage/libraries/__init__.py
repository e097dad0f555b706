"""JAX and the libraries that are built on it."""
