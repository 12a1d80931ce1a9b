"""Which of COCO's classes a name means, so that DETR can stand in for the slower OWL-ViT."""

from collections.abc import Sequence

from tensorbox.errors import TensorBoxError

# By DETR's numbers. A dash is a number that has no labels in COCO.
COCO = (  # noqa: SIM905 - as a list it would fill a page
    "-,person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,-,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,-,"
    "backpack,umbrella,-,-,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,"
    "baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,-,wine glass,cup,fork,"
    "knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,"
    "couch,potted plant,bed,-,dining table,-,-,toilet,-,tv,laptop,mouse,remote,keyboard,cell phone,"
    "microwave,oven,toaster,sink,refrigerator,-,book,clock,vase,scissors,teddy bear,hair drier,"
    "toothbrush"
).split(",")

_OTHER_WORDS = {
    "pedestrian": "person", "human": "person", "bike": "bicycle", "motorbike": "motorcycle",
    "aeroplane": "airplane", "plane": "airplane", "lorry": "truck", "ship": "boat", "cattle": "cow",
    "sofa": "couch", "television": "tv", "vehicle": "car,motorcycle,bus,truck",
}  # fmt: skip
# COCO's mouse is a computer's. Whoever counts mice is better served by a model that knows both.
_MEANINGS = {name: [number] for number, name in enumerate(COCO) if name not in ("-", "mouse")} | {
    word: [COCO.index(name) for name in names.split(",")] for word, names in _OTHER_WORDS.items()
}
_SINGULARS = {word + ending: word for word in _MEANINGS for ending in ("s", "es")} | {
    "people": "person", "knives": "knife", "lorries": "lorry",
}  # fmt: skip


def class_names(names: Sequence[str]) -> tuple[str, ...]:
    """The classes that a user's names stand for: as typed, but known plurals in the singular."""
    if not all(isinstance(name, str) for name in names):
        raise TensorBoxError('Give each name as a string, as in Detector.find("person", "car").')
    classes: dict[str, str] = {}
    for name in (" ".join(part.split()) for each in names for part in each.split(",")):
        name = _SINGULARS.get(spoken(name), name)
        if any(map(str.isalpha, name)):
            classes.setdefault(spoken(name), name)
        elif name:
            raise TensorBoxError(f"'{name}' is no word. Name the thing to find, such as person.")
    if not classes:
        raise TensorBoxError("There is nothing to find. Give at least one name, such as person.")
    return tuple(classes.values())


def spoken(name: str) -> str:
    """`Traffic_light` as `traffic light`."""
    return " ".join(name.lower().replace("_", " ").replace("-", " ").split())


def coco_numbers(classes: Sequence[str]) -> list[list[int]] | None:
    """The numbers of each class in COCO, or None unless all are known.

    An object has one class, so beside `bus`, `vehicle` means the other vehicles.
    """
    meanings = [_MEANINGS.get(spoken(name), []) for name in classes]
    if not all(meanings):
        return None
    for name, numbers in zip(classes, meanings, strict=True):
        if (first := classes[meanings.index(numbers)]) != name:
            raise TensorBoxError(f"'{first}' and '{name}' are the same to DETR. Give one of them.")
    return [
        each if len(each) == 1 else [n for n in each if [n] not in meanings] for each in meanings
    ]
