"""Kill a training run again and again, and check that it ends as an unbroken one does.

    python utils/kill_and_resume.py --kills 30 -- --hypes lstm_rezoom --max_iter 300

What follows `--` goes to `tensorbox train`, and has to give a length in steps. Every third kill is
aimed at a checkpoint that is being written.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TENSORBOX = [sys.executable, "-m", "tensorbox"]


def predictions(run: Path) -> list[list[dict[str, object]]]:
    command = [*TENSORBOX, "evaluate", "--weights", str(run), "--out", str(run / "scores")]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return [image["rects"] for image in json.loads((run / "scores/predictions.json").read_bytes())]


def is_saving(logdir: Path, since: float) -> bool:
    """An earlier kill may have left its own half-written checkpoint."""
    try:
        return any(path.stat().st_mtime > since for path in logdir.glob("*/.saving/*"))
    except FileNotFoundError:
        return False


def kill_once(words: list[str], logdir: Path, while_saving: bool, delay: float) -> bool:
    """Start training, kill it once it has taken a step, and say whether it was saving then."""
    started = time.time()
    with subprocess.Popen([*TENSORBOX, "train", *words], stdout=subprocess.PIPE, text=True) as run:
        if not any(line.startswith("Step:") for line in run.stdout or ()):
            sys.exit("The run ended before all kills were made. Give it more steps.")
        time.sleep(delay)
        while while_saving and run.poll() is None and not is_saving(logdir, started):
            time.sleep(0.0005)
        run.kill()
    return is_saving(logdir, started)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument(
        "--longest", type=float, default=0.5, help="seconds from a step to the kill"
    )
    parser.add_argument("train", nargs="+", help="arguments of `tensorbox train`")
    options, chance = parser.parse_args(), random.Random(0)

    with tempfile.TemporaryDirectory() as scratch:
        whole, broken = Path(scratch, "whole"), Path(scratch, "broken")
        train = [*TENSORBOX, "train", *options.train, "--logdir", str(whole)]
        subprocess.run(train, check=True, stdout=subprocess.DEVNULL)

        words = [*options.train, "--logdir", str(broken)]
        for number in range(1, options.kills + 1):
            saving = kill_once(words, broken, number % 3 == 0, chance.uniform(0, options.longest))
            print(f"Kill {number}{', during a save' if saving else ''}", flush=True)
            words = ["--resume", str(next(broken.iterdir()))]
        subprocess.run([*TENSORBOX, "train", *words], check=True, stdout=subprocess.DEVNULL)

        expected, found = (predictions(next(folder.iterdir())) for folder in (whole, broken))
    if not any(expected):
        sys.exit("The unbroken run finds no boxes, so there is nothing to compare.")
    if found != expected:
        sys.exit("The predictions differ.")
    print(f"All {sum(map(len, found)):,} predicted boxes are identical.")


if __name__ == "__main__":
    main()
