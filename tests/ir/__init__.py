"""The Program: its schemas, verifier, printer and pictures."""
