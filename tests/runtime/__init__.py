"""The host's side of a run: writes, host calls, devices and Ctrl-C."""
