"""Staging. `cases/` and `scenarios/` hold whole programs, which cross its parts."""
