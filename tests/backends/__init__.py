"""What XLA makes of a Program."""
