"""`tensorbox label FOLDER_OR_VIDEO`: draw boxes in the browser, with a detector that helps."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tensorbox.cli.flags import add_label_format_argument
from tensorbox.console import command_line, count, say
from tensorbox.errors import TensorBoxError
from tensorbox.system.folders import expanded

if TYPE_CHECKING:
    from tensorbox.annotations import Dataset
    from tensorbox.labelling.project import Project


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="FOLDER_OR_VIDEO", help="a folder of images, or a video to sample")
    add("--classes", metavar="A,B", default="", help="class names; the page can add more")
    add("--weights", metavar="W", help="a run folder, checkpoint or export that suggests boxes")
    add("--labels", metavar="PATH", help="labels in any format to start from; they are only read")
    add_label_format_argument(parser)
    add("--port", metavar="N", type=int, help="the port on 127.0.0.1 (8642, or any that is free)")
    add("--no_browser", action="store_true", help="print the link without opening it")


def run(options: argparse.Namespace) -> None:
    from tensorbox.annotations import read_dataset
    from tensorbox.labelling.api import USUAL_PORT, server_for
    from tensorbox.labelling.project import Project
    from tensorbox.pages.server import listen

    labels = (
        read_dataset(options.labels, label_format=options.label_format or "")
        if options.labels
        else None
    )
    with listen(options.port, USUAL_PORT) as listener, Project(_folder(options.source)) as project:
        _prepare(project, options, labels)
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
    from tensorbox.media.images import IMAGE_SUFFIXES

    path = expanded(source)
    if not source or not path.exists():
        raise TensorBoxError(f"{source}: no such folder or video. Check the path.")
    if path.is_dir():
        return path.resolve()
    if path.suffix.lower() in IMAGE_SUFFIXES:
        raise TensorBoxError(f"{source} is one image. Name the folder that holds your images.")
    return frames_of(path).resolve()


def _prepare(project: "Project", options: argparse.Namespace, labels: "Dataset | None") -> None:
    """Apply --classes, --labels and --weights. Each may add to the classes of the one before."""
    from tensorbox.annotations import UNNAMED
    from tensorbox.labelling.importing import import_labels

    for name in filter(str.strip, options.classes.split(",")):
        project.store.add_class(name)
    if labels:
        import_labels(labels, project)
    if options.weights:
        say("Loading the model.")
        project.assistant.start_from(expanded(options.weights).absolute())
        if project.store.models[-1].images:
            say("Suggestions come from --weights. Leave it out to use the model trained here.")
    else:
        project.assistant.resume()
    if not project.store.classes:
        project.store.add_class(UNNAMED)


def _say_what_is_next(project: "Project") -> None:
    done = sum(each.status == "done" for each in project.summaries().values())
    say(f"\nStopped with {count(done, 'confirmed image')}, saved in {project.store.file}.")
    if project.store.models:
        say(f"The newest model is {project.folder / project.store.models[-1].weights}.")
    if done:
        say(f"To train: {command_line('tensorbox', 'train', '--train_boxes', project.folder)}")
