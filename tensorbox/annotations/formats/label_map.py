"""The label map of TensorFlow's Object Detection API: `item { id: 1 name: 'cat' }`."""

import re
from pathlib import Path

from tensorbox.annotations.builder import Builder
from tensorbox.annotations.files import read_text
from tensorbox.system.folders import walk_files

_TOKEN = re.compile(r"""#.*|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|[{}]|[^\s{}:,;'"#]+""")


def label_map_near(labels: Path, builder: Builder) -> dict[int, str]:
    """Declare the classes of the nearest folder that has a label map, and give them by id."""
    for folder in labels.parents[:2]:
        files = [file for file in walk_files(folder, max_depth=0) if _is_label_map(file)]
        maps = [names for file in files if (names := _read(file))]
        if any(names != maps[0] for names in maps):
            listed = ", ".join(file.name for file in files)
            message = f"{listed} disagree, so none is used. Keep one of them there."
            builder.warn("ambiguous label map", folder, message)
            return {}
        if maps:
            builder.files.update(dict.fromkeys(files))
            builder.classes.declare(maps[0].values())
            return maps[0]
    return {}


def _is_label_map(file: Path) -> bool:
    return bool(re.fullmatch(r"(?i)(?!graph\.).*\.pbtxt(\.txt)?|.*label.?map\.txt", file.name))


def _read(file: Path) -> dict[int, str]:
    names: dict[int, str] = {}
    item: dict[str, str] = {}
    depth, key = 0, ""
    for token in _TOKEN.findall(read_text(file)):
        if token in ("{", "}"):
            depth, key = depth + (1 if token == "{" else -1), ""
            if depth == 0 and re.fullmatch(r"\d{1,9}", item.get("id", "")):
                names[int(item["id"])] = item.get("display_name") or item.get("name") or item["id"]
            item = item if depth else {}
        elif depth == 1 and not token.startswith("#"):
            if key:
                item[key] = _unquoted(token)
            key = "" if key else token.lower()
    return dict(sorted(names.items()))


def _unquoted(token: str) -> str:
    """Protocol buffers write other letters than ASCII as the octal codes of their UTF-8 bytes."""
    if token[0] not in "\"'":
        return token

    def unescape(match: re.Match[bytes]) -> bytes:
        return bytes([int(match[1], 8)]) if match[1] else match[2]

    data = re.sub(rb"\\(?:([0-3][0-7]{2})|(.))", unescape, token[1:-1].encode(errors="replace"))
    return data.decode(errors="replace")
