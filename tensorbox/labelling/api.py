"""The requests that the labelling page makes, and their answers. Images go by their ids."""

import io
import socket
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from PIL import Image
from pydantic import AfterValidator, BaseModel, Field, PositiveInt
from starlette.responses import Response

from tensorbox.annotations.assembling import MAX_BOXES_PER_IMAGE, MAX_COORDINATE
from tensorbox.errors import TensorBoxError
from tensorbox.labelling.corrections import corrections
from tensorbox.labelling.listing import id_of
from tensorbox.labelling.project import Project
from tensorbox.labelling.records import Box, Record, Status
from tensorbox.labelling.store import Conflict, Effort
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
    """A `Record`, whose revision is the one that was edited."""

    boxes: Boxes
    revision: int
    status: Status
    handled: Boxes = ()
    size: tuple[PositiveInt, PositiveInt] | None = None
    finished: bool = False
    reviewed: bool = False
    writer: str = Field("", pattern=r"^[\w-]{0,40}$")
    serial: int = Field(0, ge=0, lt=2**31)
    offer: Offer | None = None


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
        "POST /images/{id}/doubts": api.doubts,
        "POST /next": api.next,
        "POST /review": api.review,
        "POST /classes": api.add_class,
        "PUT /classes": api.rename_class,
        "DELETE /classes": api.remove_class,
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

    def state(self, revision: int = 0, listing: str = "") -> dict[str, Any]:
        """What the page polls: all that has changed since it heard of `revision` and `listing`."""
        listed, latest = self._project.listing, self._store.revision
        stored = self._store.summaries()
        present = {name: each for name, each in stored.items() if name in listed.ids}
        is_new = listing != listed.version
        confirmed, drawn = Counter[int](), Counter[int]()
        for name, each in stored.items():
            drawn.update(each.counts)
            confirmed.update(each.counts if each.status == "done" and name in present else {})
        absent = (stored.keys() - present) & set(self._project.only or stored)
        return {
            "folder": {"id": id_of(str(self._project.folder)), "name": self._project.folder.name},
            "revision": latest,
            "listing": listed.version,
            "images": list(listed.names.items()) if is_new else None,
            "changes": [
                (listed.ids[name], status, changed_in, sum(counts.values()), reviewed)
                for name, (status, changed_in, counts, reviewed) in present.items()
                if is_new or changed_in > revision
            ],
            "missing": sum(stored[name].status == "done" for name in absent),
            "classes": [
                {"id": id, "name": name, "boxes": confirmed[id], "allBoxes": drawn[id]}
                for id, name in self._store.classes.names.items()
            ],
            "pointSize": self._store.point_size,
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
        return vars(self._project.record(self._name(id)))

    def save(self, id: str, **values: Any) -> dict[str, Any]:
        """Answers with what is stored now, which is another's edit if there is a conflict."""
        name, edit, effort = self._name(id), Edit(**values), None
        if edit.offer and edit.status == "done":
            needed = corrections(edit.offer.boxes, edit.boxes, _UNTOUCHED_IOU).total
            effort = Effort(edit.offer.model, sum(not box.ignore for box in edit.boxes), needed)
        edited = Record(**{key: value for key, value in edit if key != "offer"})
        try:
            return {"record": vars(self._store.save(name, edited, effort)), "conflict": False}
        except Conflict:
            return {"record": vars(self._store.record(name)), "conflict": True}

    def suggestions(self, id: str) -> dict[str, Any]:
        name, loaded = self._name(id), self._assistant.loaded
        if loaded is None:
            return {"model": None, "boxes": []}
        return {"model": loaded.model.id, "boxes": self._project.suggestions(name, loaded)}

    def doubts(self, id: str, boxes: Boxes) -> list[dict[str, Any]]:
        loaded = self._assistant.loaded
        found = self._project.doubts(self._name(id), boxes, loaded) if loaded else []
        return [each._asdict() for each in found]

    def next(self, skipped: tuple[str, ...] = ()) -> dict[str, Any]:
        names = self._project.listing.names
        name = self._project.next_image({names[id] for id in skipped if id in names})
        return {"id": name and id_of(name)}

    def review(self) -> dict[str, float]:
        """The first such request sets the model to look at every labelled image."""
        self._project.is_reviewing = True
        return {id_of(name): weight for name, weight in self._project.priorities().items()}

    def add_class(self, name: str) -> dict[str, Any]:
        self._store.change_classes(lambda classes: classes.added(name))
        return {"id": self._store.classes.id_of(name)}

    def rename_class(self, id: int, name: str) -> None:
        self._store.change_classes(lambda classes: classes.renamed(id, name))

    def remove_class(self, id: int, successor: int | None = None) -> None:
        """Its boxes go to `successor`, if there is one."""
        self._store.change_classes(lambda classes: classes.without(id, successor))

    def confirm_imported(self) -> None:
        self._store.confirm_imported(self._project.listing.ids)

    def train(self, minutes: Annotated[float, Field(gt=0, le=24 * 60)]) -> None:
        self._project.train(["--max_minutes", minutes])
        self._minutes = minutes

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
                "note": loaded.note,
                "threshold": loaded.suggester.threshold,
            }
        if training:
            left = max(60 * self._minutes - training.seconds, 0)
            state["training"] = {"seconds": training.seconds, "left": left, "step": training.step}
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
