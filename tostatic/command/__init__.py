"""The `tostatic` command: `main.py` parses it, and `saved_file.py` and `show.py` are the longer
subcommands. It may import any other folder, and none imports it. The compiler is imported only by
the subcommands that compile.
"""
