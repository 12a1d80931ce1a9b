"""`tensorbox label FOLDER_OR_VIDEO`: draw boxes in the browser, with a detector that helps."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tensorbox.cli.flags import add_model_arguments
from tensorbox.cli.label_flags import add_label_arguments, reading_keys
from tensorbox.console import command_line, count, say
from tensorbox.errors import TensorBoxError
from tensorbox.system.folders import expanded

if TYPE_CHECKING:
    from tensorbox.labelling.project import Project

_LAYERS = (".geojson", ".gpkg", ".shp")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="FOLDER_OR_VIDEO", help="a folder of images, or a video to sample")
    add("--classes", metavar="A,B", default="", help="class names; the page can add more")
    add_model_arguments(parser, required=False).add_argument(
        "--predictions", metavar="FILE", help="suggest the boxes that `predict` has saved"
    )
    add("--labels", metavar="PATH", help="labels in any format to start from; they are only read")
    add_label_arguments(parser, dots="label with dots, on")
    add("--only", metavar="FILE", help="show only the images whose paths this file lists")
    add("--port", metavar="N", type=int, help="the port on 127.0.0.1 (8642, or any that is free)")
    add("--no_browser", action="store_true", help="print the link without opening it")


def run(options: argparse.Namespace) -> None:
    from tensorbox.labelling.api import USUAL_PORT, server_for
    from tensorbox.labelling.project import Project
    from tensorbox.pages.server import listen

    with listen(options.port, USUAL_PORT) as listener, Project(_folder(options.source)) as project:
        _prepare(project, options)
        server = server_for(project, listener)
        images = count(len(project.listing.ids), "image")
        say(f"Labelling {images} in {project.folder}. Open this link, and stop with Ctrl-C:")
        server.show_link(in_browser=not options.no_browser)
        project.work_in_background()
        with suppress(KeyboardInterrupt):
            server.run()
        _say_what_is_next(project)


def _folder(source: str) -> Path:
    """The folder to label. For a video, it is the one that holds its sampled frames."""
    from tensorbox.labelling.sampling import frames_of
    from tensorbox.media.images import IMAGE_SUFFIXES, images_in
    from tensorbox.media.rasters import is_too_large

    path = expanded(source)
    if not source or not path.exists():
        raise TensorBoxError(f"{source}: no such folder or video. Check the path.")
    images = images_in(path) if path.is_dir() else [path]
    if path.suffix.lower() in _LAYERS or (images and all(map(is_too_large, images))):
        raise TensorBoxError(
            f"{source}: the page cannot show a layer, or a raster that is too large to open whole. "
            "Mark the objects in QGIS or QuPath, and give that layer to `train --train_boxes`."
        )
    if path.is_dir():
        return path.resolve()
    if path.suffix.lower() in IMAGE_SUFFIXES:
        raise TensorBoxError(f"{source} is one image. Name the folder that holds your images.")
    return frames_of(path).resolve()


def _prepare(project: "Project", options: argparse.Namespace) -> None:
    """Apply the flags. --classes, --labels and the model may each add to the classes."""
    from tensorbox.annotations import UNNAMED, read_dataset
    from tensorbox.annotations.points import PointSize
    from tensorbox.labelling import importing

    store, assistant = project.store, project.assistant
    if options.only:
        importing.list_only(expanded(options.only), project)
    importing.add_classes(filter(str.strip, options.classes.split(",")), store)
    if options.point_size:
        first = project.folder / next(iter(project.listing.ids))
        store.use_dots(PointSize(options.point_size).pixels_in(first))
    if options.labels:
        keys = reading_keys(options)
        keys["point_size"] = store.point_size or ""
        labels = read_dataset(options.labels, **keys)
        importing.import_labels(labels, project)
    elif options.raster or options.plots:
        raise TensorBoxError("--raster and --plots say how to read --labels. Give those too.")

    if options.predictions:
        importing.suggest_from(read_dataset(options.predictions), project)
    elif options.weights:
        say("Loading the model.")
        assistant.load_weights(expanded(options.weights).absolute())
        if assistant.trained:
            say("Suggestions come from --weights. Leave it out to use the model trained here.")
    elif options.find and not assistant.trained:
        say("Loading the model.")
        assistant.find(list(options.find))
    else:
        if options.find:
            say("Suggestions come from the model trained here, which has replaced --find.")
        assistant.resume()
    if not store.classes.names:
        store.add_class(UNNAMED)


def _say_what_is_next(project: "Project") -> None:
    done = sum(each.status == "done" for each in project.summaries().values())
    say(f"\nStopped with {count(done, 'confirmed image')}, saved in {project.store.file}.")
    if model := project.assistant.trained:
        say(f"The newest model is {project.folder / model.weights}.")
    if done:
        say(f"To train: {command_line('tensorbox', 'train', '--train_boxes', project.folder)}")
