"""Naming and writing the files of an evaluation."""

import json
import os
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from tensorbox.annotations import Dataset, write_dataset, write_tensorbox_json
from tensorbox.annotations.exporting import file_names
from tensorbox.annotations.formats.coco_results import has_coco_ids, write_coco_results
from tensorbox.console import progress_bar
from tensorbox.errors import TensorBoxError
from tensorbox.evaluation.result import Evaluation, write_metrics
from tensorbox.runs import Checkpoint
from tensorbox.system.outputs import PREDICTIONS, REPORT

COCO_RESULTS, METRICS, PLOT = "coco_results.json", "metrics.json", "results.png"

_OLD_FORMATS = re.compile(r"\.(idl|al)(\.gz|\.bz2)?$", re.IGNORECASE)


@dataclass(frozen=True)
class OutputFiles:
    """The paths of the files that one evaluation writes."""

    folder: Path  # of predictions.json, metrics.json, results.png and report.html
    pictures: Path  # the folder of drawn images
    table: Path
    old_files: tuple[Path, Path] | None = None  # the predictions and the truth, as they were named

    @classmethod
    def inside(cls, folder: Path, iou_threshold: float) -> Self:
        """All files in one folder."""
        return cls(folder, folder / "drawn", folder / f"rpc-predictions_overlap{iou_threshold}.txt")

    @classmethod
    def beside(cls, checkpoint: Checkpoint, labels: Path, name: str, iou_threshold: float) -> Self:
        """The paths that the original TensorBox used, in the checkpoint's run folder."""
        old_format = _OLD_FORMATS.search(labels.name)
        if old_format:
            stem, ending = labels.name[: old_format.start()], old_format[0]
        else:
            stem, ending = labels.name if labels.is_dir() else labels.stem, ".json"
        run, prefix = checkpoint.folder, checkpoint.prefix.name
        folder = run / f"images_{stem}_{checkpoint.step}{name and '_' + name}"
        stem = f"{name}_{stem}" if name else stem
        table = run / f"rpc-{prefix}.{stem}_overlap{iou_threshold}.txt"
        old_files = run / f"{prefix}.{stem}{ending}", run / f"{prefix}.gt_{stem}{ending}"
        return cls(folder, folder, table, old_files)

    def picture_paths(self, truth: Dataset) -> list[Path]:
        """The file for each drawn image: its own name, with a number if that name is taken."""
        plot = replace(truth.annotations[0], path=self.folder / PLOT)
        return [self.pictures / name for name in file_names([plot, *truth.annotations])[1:]]

    def prepare(self, truth: Dataset) -> None:
        """Make sure, before the long work, that the files can be written and replace no input."""
        inputs = set(map(os.path.realpath, [*truth.files, *(a.path for a in truth.annotations)]))
        planned = [self.folder / name for name in (PREDICTIONS, COCO_RESULTS, METRICS, PLOT)]
        for path in [*planned, *(self.old_files or ()), *self.picture_paths(truth)]:
            if os.path.realpath(path) in inputs:
                raise TensorBoxError(
                    f"{path} belongs to the test set and would be overwritten. Give another --out."
                )
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
        except OSError as error:
            raise TensorBoxError(
                f"{self.folder}: cannot write there ({error.strerror}). Give another --out."
            ) from error

    def write(self, result: Evaluation) -> None:
        """Write every file except the drawn images."""
        # Matplotlib and Jinja are slow to import, and training imports this package.
        from tensorbox.evaluation.plot import write_plot
        from tensorbox.evaluation.report import write_report

        def is_input(name: str) -> bool:
            return (folder / name).exists() and any(map((folder / name).samefile, found.files))

        folder, found = self.folder, result.predictions
        if not is_input(PREDICTIONS):
            write_tensorbox_json(found.annotations, found.classes, folder / PREDICTIONS)
        if has_coco_ids(result.truth) and not is_input(COCO_RESULTS):
            write_coco_results(found, result.truth, folder / COCO_RESULTS)
        if self.old_files:
            for dataset, path in zip([found, result.truth], self.old_files, strict=True):
                _write_old_file(dataset, path)
        np.savetxt(self.table, result.table, fmt="%.12g")
        files = {METRICS: write_metrics, PLOT: write_plot, REPORT: write_report}
        with progress_bar("Writing the report", len(files)) as advance:
            for done, (name, write) in enumerate(files.items(), start=1):
                write(result, folder / name)
                advance(done)


def _write_old_file(dataset: Dataset, path: Path) -> None:
    """Write boxes in the format that the ending of `path` names: IDL, AL or TensorBox JSON."""
    if old_format := _OLD_FORMATS.search(path.name):
        write_dataset(dataset, path, old_format[1].lower())
        return
    write_tensorbox_json(dataset.annotations, dataset.classes, path)
    records = json.loads(path.read_text(encoding="utf-8"))
    for record, image in zip(records, dataset.annotations, strict=True):
        record["image_path"] = str(image.path)  # scripts written for the original expect absolute
    path.write_text(json.dumps(records), encoding="utf-8")
