"""The `tostatic` command: `commands.py` parses it, and `saved_file.py` and `show.py` are the longer
subcommands. It may import any other folder, and none imports it. The compiler is imported only by
the subcommands that compile.
"""

from tostatic.cli.commands import main

__all__ = ["main"]
