"""The same as `tensorbox predict`."""

import sys

from tensorbox.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
