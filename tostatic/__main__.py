"""`python -m tostatic`."""

import sys

from tostatic.command.main import main

sys.exit(main())
