"""Write docs/hypes.md from the settings. A test fails when the page is out of date."""

import json
from pathlib import Path

from tensorbox.hypes import Hypes
from tensorbox.hypes.loading import derived_keys, describe_keys
from tensorbox.hypes.settings import TUNED_DEFAULTS, Section

INTRODUCTION = """\
# Hypes reference

<!-- Written by utils/hypes_reference.py from tensorbox/hypes/settings.py. -->

A hypes file is a JSON object. Every key has a default, which can depend on the recipe; a file with
no `recipe` key is classic. `--set KEY=VALUE` overrides any key, with a value that is JSON or plain
text: `--set solver.opt=SGD --set 'jitter.scale=[0.5, 2]'`. An unknown key is an error, except in a
classic file, where it is a warning. A *derived* key is
[chosen from the data](training.md#settings-from-the-data) unless you give it.
"""


def page() -> str:
    lines = [INTRODUCTION]
    sections = [("", Hypes()), *(item for item in Hypes() if isinstance(item[1], Section))]
    for section, model in sections:
        lines += [f"## {f'`{section}`' if section else 'Top level'}", "", f"{model.__doc__}", ""]
        lines += ["| Key | Classic | Tuned | Meaning |", "|---|---|---|---|"]
        for key, field in describe_keys().items():
            if key.rpartition(".")[0] == section:
                classic = f"`{json.dumps(field.default)}`"
                tuned = f"`{json.dumps(TUNED_DEFAULTS[key])}`" if key in TUNED_DEFAULTS else classic
                tuned = (
                    "derived"
                    if key in derived_keys()
                    else '`"tuned"`'
                    if key == "recipe"
                    else tuned
                )
                meaning = " ".join(str(field.description).split()).removesuffix(" Derived.")
                lines.append(f"| `{key}` | {classic} | {tuned} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/hypes.md").write_text(page(), encoding="utf-8")
