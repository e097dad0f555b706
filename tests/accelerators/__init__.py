"""What XLA makes of programs for an H100 and a TPU, with neither present: `make accelerators`."""
