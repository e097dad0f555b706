from tests.command.saved_programs import command, programs  # noqa: F401
