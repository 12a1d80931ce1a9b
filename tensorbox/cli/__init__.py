"""The `tensorbox` command. Each command is a module with `add_arguments` and `run`.

A command's module imports the heavy parts inside `run`, so that `--help` answers at once.
"""

import argparse
import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from tensorbox import __version__, console
from tensorbox.errors import TensorBoxError
from tensorbox.system.interrupts import Terminated, sigterm_as_ctrl_c

_COMMANDS = {
    "label": "Draw boxes in the browser, with a detector that learns to help.",
    "train": "Train a detector.",
    "evaluate": "Score a detector, or saved predictions, against labelled images.",
    "compare": "Score several runs on the same images, and say whether they really differ.",
    "predict": "Find boxes in images and video.",
    "count": "Follow objects through a video or a camera, and count them at lines and in zones.",
    "total": "Correct a count of photos with a checked sample, and give its interval.",
    "export": "Write a detector as a SavedModel, ONNX or LiteRT file.",
    "check": "List what is wrong with a data set.",
    "convert": "Write a data set's labels in another format.",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        from tensorbox.media.streams import without_passwords

        super().error(without_passwords(message))  # it repeats arguments that it does not know


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    parser = _Parser(prog="tensorbox", description="A box detector for crowded scenes.")
    parser.add_argument("--version", action="version", version=f"tensorbox {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if words[:1] == [name]:
            command = importlib.import_module(f"tensorbox.cli.{name}")
            command.add_arguments(subparser)
    options = parser.parse_args(words)

    try:
        with warnings.catch_warnings(), sigterm_as_ctrl_c():
            # Large images, damaged metadata and palette transparency: none changes the result.
            warnings.filterwarnings("ignore", module=r"PIL\.")
            return command.run(options) or 0
    except TensorBoxError as error:
        console.error(error)
    except BrokenPipeError:  # the reader of our output, such as `head`, has gone
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        cure = "Check the path, its permissions and the free space."
        console.error(f"{place}{error.strerror or error}. {cure}")
    except KeyboardInterrupt as interruption:
        print("Interrupted.", file=sys.stderr)
        return 143 if isinstance(interruption, Terminated) else 130
    return 1
