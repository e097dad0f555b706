"""NumPy's arrays: views, layouts and error modes."""
