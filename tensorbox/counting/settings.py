"""What the user wants counted."""

from pathlib import Path
from typing import NamedTuple

from tensorbox.counting.footage import Footage
from tensorbox.counting.regions import Regions
from tensorbox.errors import TensorBoxError, did_you_mean

MOST_INTERVALS = 200_000


class Settings(NamedTuple):
    regions: Regions = Regions()
    classes: tuple[str, ...] | None = None  # None for all
    at_foot: bool = False
    every: float | None = None  # the length of an interval, in seconds
    truth: Path | None = None

    def checked(self, footage: Footage) -> "Settings":
        """With the classes spelled as the footage has them."""
        seconds = footage.recording.duration or 0
        if self.every and seconds > MOST_INTERVALS * self.every:
            raise TensorBoxError(
                f"The recording spans {seconds / 3600:,.1f} hours, which is more than "
                f"{MOST_INTERVALS:,} intervals. Give a longer --every, or count fewer clips."
            )
        known, chosen = {name.casefold(): name for name in footage.classes}, []
        for name in self.classes or ():
            if name.casefold() not in known:
                raise TensorBoxError(
                    f"--classes: there is no class '{name}' among {', '.join(footage.classes)}."
                    + (did_you_mean(name, footage.classes) or " Leave it out.")
                )
            chosen.append(name if name in footage.classes else known[name.casefold()])
        return self._replace(classes=tuple(dict.fromkeys(chosen)) or None)
