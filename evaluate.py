"""The same as `tensorbox evaluate`."""

import sys

from tensorbox.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
