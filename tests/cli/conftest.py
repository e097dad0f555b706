from tests.cli.saved_programs import command, programs  # noqa: F401
