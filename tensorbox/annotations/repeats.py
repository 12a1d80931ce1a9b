"""Several entries that lead to one image."""

from collections import defaultdict
from pathlib import Path

from tensorbox.annotations.builder import NUMBER, ROW, Entry
from tensorbox.annotations.locating import as_written, fold, parts_of, shared_tail
from tensorbox.annotations.problems import Log


def without_repeats(entries: list[Entry], log: Log) -> list[Entry]:
    """Each image once in each split."""
    claims = defaultdict(list)
    for entry in entries:
        claims[entry.path].append(entry)
    for path, rivals in claims.items():
        if len({fold(entry.name) for entry in rivals}) > 1:
            _award(path, rivals, log)

    kept: dict[tuple[Path, int | None, str | None], Entry] = {}
    for entry in entries:
        first = kept.setdefault((entry.path, entry.frame, entry.split), entry)
        if first is entry:
            continue
        also = f"{entry.path.name} is also at {first.origin}"
        if len(first.rows) == len(entry.rows) and _contents(first) == _contents(entry):
            log.warn("repeated image", entry.origin, f"{also}. It is read once.")
        elif first.file.path == entry.file.path:
            log.warn("repeated image", entry.origin, f"{also}. Their boxes are joined.")
            first.rows.extend(entry.rows)
        else:
            message = f"{also}, with other boxes. Name one label file, or remove the other."
            log.fail(entry.origin, message, "ambiguous image")
    return list(kept.values())


def _award(path: Path, entries: list[Entry], log: Log) -> None:
    """Where different names led to one file, it belongs to the name that fits it best."""
    fits = {entry.name: _fit(entry.name, path) for entry in entries}
    best = max(fits.values())
    rivals = [name for name, fit in fits.items() if fit == best]
    if not best[1] and len({fold("/".join(parts_of(name))) for name in rivals}) > 1:
        message = f"'{rivals[0]}' and '{rivals[1]}' may both be {path}. Mend their paths."
        log.fail(entries[0].origin, message, "ambiguous image")
    for entry in entries:
        if fits[entry.name][:2] < best[:2]:
            entry.path = as_written(entry.name, entry.file.path.parent)


def _fit(name: str, path: Path) -> tuple[bool, bool, int]:
    """Whether the file name agrees, whether all folders do, and how many do."""
    parts = parts_of(name) or [""]
    shared = shared_tail(parts, path)
    return fold(parts[-1]) == fold(path.name), shared == len(parts) - 1, shared


def _contents(entry: Entry) -> list[tuple[float, ...]]:
    return sorted(row[:NUMBER] for row in ROW.iter_unpack(entry.rows))
