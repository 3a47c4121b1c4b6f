"""`python -m rocopt` runs the commands."""

import sys

from rocopt.cli import main

sys.exit(main())
