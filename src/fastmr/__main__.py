"""`python -m fastmr` is the same as `fastmr`."""

import sys

from fastmr.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
