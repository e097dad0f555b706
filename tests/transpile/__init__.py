"""Finding source, and converting it without a change of meaning."""
