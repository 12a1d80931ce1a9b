"""The requests that the labelling page makes, and their answers. Images go by their ids."""

import io
import socket
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

from PIL import Image
from pydantic import AfterValidator, BaseModel, Field
from starlette.responses import Response

from tensorbox.annotations.builder import MAX_BOXES_PER_IMAGE, MAX_COORDINATE
from tensorbox.errors import TensorBoxError
from tensorbox.labelling.corrections import corrections
from tensorbox.labelling.listing import id_of
from tensorbox.labelling.project import Project
from tensorbox.labelling.store import Box, Effort, Record
from tensorbox.media.images import read_image
from tensorbox.pages.server import Handlers, Server

USUAL_PORT = 8642  # a browser keeps unsaved edits for each port, so a restart should get the same

_UNTOUCHED_IOU = 0.95  # a suggestion that was nudged by less than this counts as right
_LONGEST_JPEG_SIDE = 65_500


def _sound(box: Box) -> Box:
    if not all(abs(value) <= MAX_COORDINATE for value in box[:4]):  # NaN too
        raise ValueError("a box lies outside any image")
    if box.x1 >= box.x2 or box.y1 >= box.y2:
        raise ValueError("a box has no area")
    return box


Boxes = Annotated[
    tuple[Annotated[Box, AfterValidator(_sound)], ...], Field(max_length=MAX_BOXES_PER_IMAGE)
]


class Offer(BaseModel):
    """The suggestions that an image showed."""

    model: int = Field(ge=1, lt=2**31)
    boxes: Boxes


class Edit(BaseModel):
    revision: int  # the one that was edited
    status: Literal["started", "done"]
    boxes: Boxes
    handled: Boxes = ()
    offer: Offer | None = None


class Since(BaseModel):
    revision: int = 0
    listing: str = ""


class Skipped(BaseModel):
    skipped: list[str] = []


class ClassName(BaseModel):
    name: str
    id: int | None = None  # of the class to rename


class Length(BaseModel):
    minutes: float = Field(gt=0, le=24 * 60)


class Gone(TensorBoxError):
    http_status = 404


def server_for(project: Project, listener: socket.socket) -> Server:
    api = Api(project)
    handlers: Handlers = {
        "POST /state": api.state,
        "GET /images/{id}": api.image,
        "GET /images/{id}/labels": api.labels,
        "PUT /images/{id}/labels": api.save,
        "GET /images/{id}/suggestions": api.suggestions,
        "POST /next": api.next,
        "POST /disagreements": api.disagreements,
        "POST /classes": api.name_class,
        "POST /confirm-imported": api.confirm_imported,
        "POST /training": api.train,
        "DELETE /training": api.stop_training,
    }
    return Server(Path(__file__).with_name("static"), handlers, listener)


class Api:
    """Each method answers one request with a response, or with values for JSON."""

    def __init__(self, project: Project) -> None:
        self._project, self._store, self._assistant = project, project.store, project.assistant
        self._minutes = 0.0  # of the training that was started last

    def state(self, since: Since) -> dict[str, Any]:
        """What the page polls. It names the images only if the folder's listing has changed."""
        listing, revision = self._project.listing, self._store.revision
        stored = self._store.summaries()
        present = {name: each for name, each in stored.items() if name in listing.ids}
        is_new = since.listing != listing.version
        boxes: Counter[int] = Counter()
        for each in present.values():
            if each.status == "done":
                boxes.update(each.counts)
        return {
            "folder": {"id": id_of(str(self._project.folder)), "name": self._project.folder.name},
            "revision": revision,
            "listing": listing.version,
            "images": list(listing.names.items()) if is_new else None,
            "changes": [
                (listing.ids[name], each.status, each.revision, sum(each.counts.values()))
                for name, each in present.items()
                if is_new or each.revision > since.revision
            ],
            "missing": sum(each.status == "done" for n, each in stored.items() if n not in present),
            "classes": [
                {"id": id, "name": name, "boxes": boxes[id]}
                for id, name in sorted(self._store.classes.items())
            ],
            **self._model_state(),
        }

    def image(self, id: str) -> Response:
        """The pixels that training reads, in a format that every browser shows."""
        name = self._name(id)
        pixels = read_image(self._project.folder / name, self._store.record(name).size)
        kind = "jpeg" if max(pixels.shape) <= _LONGEST_JPEG_SIDE else "png"
        encoded = io.BytesIO()
        Image.fromarray(pixels).save(encoded, kind, quality=95, subsampling=0)
        return Response(encoded.getvalue(), media_type=f"image/{kind}")

    def labels(self, id: str) -> dict[str, Any]:
        return vars(self._store.record(self._name(id)))

    def save(self, id: str, edit: Edit) -> dict[str, Any]:
        name = self._name(id)
        for box in edit.boxes:
            if box.class_id not in self._store.classes and not (
                box.ignore and box.class_id is None
            ):
                raise TensorBoxError("A box has a class that does not exist. Reload the page.")
        effort = None
        if edit.offer and edit.status == "done":
            needed = corrections(edit.offer.boxes, edit.boxes, _UNTOUCHED_IOU).total
            effort = Effort(edit.offer.model, sum(not box.ignore for box in edit.boxes), needed)
        record = Record(edit.status, edit.boxes, edit.handled, revision=edit.revision)
        return {"revision": self._store.save(name, record, effort)}

    def suggestions(self, id: str) -> dict[str, Any]:
        name, loaded = self._name(id), self._assistant.loaded
        if loaded is None:
            return {"model": None, "boxes": []}
        return {"model": loaded.model.id, "boxes": self._project.suggestions(name, loaded)}

    def next(self, request: Skipped) -> dict[str, Any]:
        names = self._project.listing.names
        name = self._project.next_image({names[id] for id in request.skipped if id in names})
        return {"id": name and id_of(name)}

    def disagreements(self) -> dict[str, int]:
        """The first such request sets the model to look at every labelled image."""
        self._project.is_reviewing = True
        return {id_of(name): number for name, number in self._project.disagreements().items()}

    def name_class(self, request: ClassName) -> dict[str, Any]:
        if request.id is None:
            return {"id": self._store.add_class(request.name)}
        self._store.rename_class(request.id, request.name)
        return {"id": request.id}

    def confirm_imported(self) -> None:
        self._store.confirm_imported()

    def train(self, length: Length) -> None:
        self._project.train(["--max_minutes", length.minutes])
        self._minutes = length.minutes

    def stop_training(self) -> None:
        self._assistant.stop_training()

    def _name(self, id: str) -> str:
        if (name := self._project.listing.names.get(id)) is None:
            raise Gone("This image is no longer in the folder.")
        return name

    def _model_state(self) -> dict[str, Any]:
        assistant, efforts = self._assistant, self._store.efforts()
        is_busy, training, loaded = assistant.is_busy, assistant.training, assistant.loaded
        state: dict[str, Any] = {"model": None, "training": None, "efforts": []}
        state |= {"loading": is_busy and not training, "problem": assistant.problem}
        if loaded:
            state["model"] = {
                "id": loaded.model.id,
                "images": loaded.model.images,
                "path": str(self._project.folder / loaded.model.weights),
                "threshold": loaded.suggester.threshold,
            }
        if training:
            step, ap50 = training.progress()
            left = max(60 * self._minutes - training.seconds, 0)
            state["training"] = {
                "seconds": training.seconds,
                "left": left,
                "step": step,
                "ap50": ap50,
            }
        for model in self._store.models:
            if own := [effort for effort in efforts if effort.model == model.id]:
                state["efforts"].append(
                    {
                        "trainedOn": model.images,
                        "images": len(own),
                        "boxes": sum(effort.boxes for effort in own),
                        "corrections": sum(effort.corrections for effort in own),
                    }
                )
        return state
