"""Find the sections and run one. Only that one is imported, since each has its own libraries."""

import argparse
import ast
import importlib
import sys
from pathlib import Path

from tensorbox.errors import TensorBoxError


def sections() -> dict[str, str]:
    """The docstring of each module here that defines `run`."""
    found = {}
    for path in sorted(Path(__file__).parent.glob("*.py")):
        module = ast.parse(path.read_bytes())
        if any(isinstance(node, ast.FunctionDef) and node.name == "run" for node in module.body):
            found[path.stem] = ast.get_docstring(module) or ""
    return found


def main(words: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m utils.benchmark", description="Measure TensorBox.")
    parsers = parser.add_subparsers(metavar="SECTION", required=True)
    for name, text in sections().items():
        own = parsers.add_parser(
            name,
            help=text.partition("\n")[0].replace("%", "%%"),
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        if words[:1] == [name]:
            section = importlib.import_module(f"utils.benchmark.{name}")
            section.add_arguments(own)
    arguments = parser.parse_args(words)
    section.run(arguments)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except TensorBoxError as error:
        sys.exit(f"Error: {error}")
