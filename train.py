"""The same as `tensorbox train`."""

import sys

from tensorbox.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
