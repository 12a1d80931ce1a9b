"""Write docs/hypes.md from the settings. A test fails when the page is out of date."""

import inspect
import json
from pathlib import Path

from tensorbox.hypes import Hypes
from tensorbox.hypes.fields import Section
from tensorbox.hypes.groups import Cells, InputSettings, NetworkSettings
from tensorbox.hypes.keys import derived_keys, describe_keys
from tensorbox.hypes.migration import CLASSIC_DEFAULTS

INTRODUCTION = """\
# Hypes reference

<!-- Written by utils/hypes_reference.py from the modules in tensorbox/hypes. -->

A hypes file is a JSON object. Every key has a default, which can depend on the recipe; a file with
no `recipe` key is classic. `--set KEY=VALUE` overrides any key, with a value that is JSON or plain
text: `--set solver.opt=SGD --set 'jitter.scale=[0.5, 2]'`. An unknown key is an error, except in a
classic file, where it is a warning. A *derived* key is
[chosen from the data](recipe.md#settings-from-the-data) unless you give it. A key that
the recipe or another key turns off gets a warning that it has no effect.
"""


def page() -> str:
    tables = [("Top level", "", Hypes), ("Image size", "", InputSettings), ("Cells", "", Cells)]
    tables += [("Layers", "", NetworkSettings)]
    tables += [(f"`{n}`", f"{n}.", type(each)) for n, each in Hypes() if isinstance(each, Section)]
    lines = [INTRODUCTION]
    for title, prefix, group in tables:
        lines += [f"## {title}", "", f"{group.__doc__}", ""]
        lines += ["| Key | Classic | Tuned | Meaning |", "|---|---|---|---|"]
        own = (prefix + name for name in inspect.get_annotations(group))  # not the inherited
        lines += [row(key) for key in own if key in describe_keys()]
        lines.append("")
    return "\n".join(lines)


def row(key: str) -> str:
    field = describe_keys()[key]
    classic = CLASSIC_DEFAULTS.get(key, field.default)
    tuned = "derived" if key in derived_keys() else f"`{json.dumps(field.default)}`"
    meaning = " ".join(str(field.description).split())
    return f"| `{key}` | `{json.dumps(classic)}` | {tuned} | {meaning} |"


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/hypes.md").write_text(page(), encoding="utf-8")
