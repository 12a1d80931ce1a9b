"""The model in the loop: trains it when asked, and gives the suggestions of the newest one."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tensorbox.errors import TensorBoxError
from tensorbox.labelling.store import Model, Store
from tensorbox.labelling.suggesting import Running, Suggester
from tensorbox.labelling.trainer import Training, verdict


class Loaded(NamedTuple):
    """A model that is ready to suggest boxes."""

    model: Model
    suggester: Suggester
    note: str  # what the page says about it


class Assistant:
    """Training and loading happen in the background. A failure leaves the last model in use."""

    def __init__(self, folder: Path, work: Path, store: Store) -> None:
        self._folder, self._work, self._store = folder, work, store
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._closed = False
        self.loaded: Loaded | None = None
        self.training: Training | None = None
        self.problem = ""  # why the last training or model failed

    @property
    def is_busy(self) -> bool:
        """Whether a model is being trained or loaded."""
        return self._thread is not None and self._thread.is_alive()

    @property
    def trained(self) -> Model | None:
        """The newest model that was trained on the page."""
        return next((model for model in reversed(self._store.models) if model.images), None)

    def load_weights(self, weights: Path) -> None:
        self._adopt(Running(weights, self._work / "found"), "--weights", str(weights))

    def find(self, names: list[str]) -> None:
        self._adopt(Running(names, self._work / "found"), "--find")

    def use_predictions(self, saved: Suggester) -> None:
        self._adopt(saved, "--predictions")

    def resume(self) -> None:
        """Load the newest trained model, or else the last that --weights named, if there is one."""
        if model := self.trained or self._given():
            self._thread = threading.Thread(target=self._load, args=[model], daemon=True)
            self._thread.start()

    def train(self, flags: Sequence[object], images: int) -> None:
        """Start `tensorbox train` with these flags on the `images` confirmed images."""
        with self._lock:
            if self.is_busy:
                raise TensorBoxError("A model is being trained or loaded. Wait for it, or stop it.")
            if self.loaded and self._can_go_on_from(self.loaded.model):
                flags = [*flags, "--weights", self._folder / self.loaded.model.weights]
            flags = [*flags, "--set", "logging.keep_checkpoints=1"]
            classes = {name: id for id, name in self._store.classes.names.items()}
            self.training, self.problem = Training(self._store.file, self._work / "runs", flags), ""
            arguments = (self.training, images, classes)
            self._thread = threading.Thread(target=self._follow, args=arguments, daemon=True)
            self._thread.start()

    def stop_training(self) -> None:
        if training := self.training:
            training.stop()

    def wait(self) -> None:
        """Return once nothing is being trained or loaded."""
        if self._thread:
            self._thread.join()

    def give_up(self, loaded: Loaded, error: TensorBoxError) -> None:
        """Stop using a model whose process has ended."""
        with self._lock:
            if self.loaded is loaded:
                self.loaded, self.problem = None, f"No suggestions: {error}"
        loaded.suggester.close()

    def close(self) -> None:
        self._closed = True
        if self.training:
            self.stop_training()
            self.wait()
        self._use(None)

    def _given(self) -> Model | None:
        given = [model for model in self._store.models if model.weights and not model.images]
        return given[-1] if given else None

    def _can_go_on_from(self, model: Model) -> bool:
        """Weights bring their layers along, so only the user's own may be of unusual ones."""
        from tensorbox.hypes import load_hypes  # these would delay the server's start
        from tensorbox.inference.engines import format_of
        from tensorbox.runs.hypes_file import read_run_hypes

        weights = self._folder / model.weights
        if not model.weights or format_of(weights):  # an export cannot be trained
            return False
        if self._given():
            return True
        own, usual = read_run_hypes(weights), load_hypes({"recipe": "tuned"})
        is_same_encoder = own.slim_basename == usual.slim_basename
        return is_same_encoder and own.semantic_model == usual.semantic_model

    def _adopt(self, suggester: Suggester, flag: str, weights: str = "") -> None:
        """Use the model that a flag names."""
        try:
            given = (weights, 0, self._matched(suggester.classes, flag))
            known = next((model for model in self._store.models if model[1:] == given), None)
            model = known or self._store.add_model(*given)
            self._use(Loaded(model, suggester, f"Suggestions come from {flag}."))
        except BaseException:
            suggester.close()
            raise

    def _matched(self, names: list[str], flag: str) -> dict[str, int]:
        """The ids of a model's classes. They are added if asked for by name, or if none exist."""
        classes = self._store.classes
        if len(names) == len(classes.names) == 1 and not classes.knows(names[0]):
            return {names[0]: next(iter(classes.names))}
        find = classes.id_of if classes.names and flag == "--weights" else self._store.add_class
        if known := {name: id for name in names if (id := find(name)) is not None}:
            return known
        if not names:
            raise TensorBoxError(f"{flag} has no boxes to suggest. Leave it out.")
        raise TensorBoxError(
            f"{flag} finds {', '.join(names[:8])}, but the classes here are "
            f"{', '.join(classes.names.values())}. Name one of its classes in --classes."
        )

    def _follow(self, training: Training, images: int, classes: dict[str, int]) -> None:
        model = None
        try:
            if run := training.wait():
                weights = run.relative_to(self._folder).as_posix()
                model = self._store.add_model(weights, images, classes)
        except TensorBoxError as error:
            self.problem = f"Training failed: {error}"
        finally:
            self.training = None
        if model and not self._closed:
            self._load(model)

    def _load(self, model: Model) -> None:
        weights = self._folder / model.weights
        note = verdict(weights) if model.images else f"Suggestions come from {weights.name}."
        try:
            self._use(Loaded(model, Running(weights, self._work / "found"), note))
        except TensorBoxError as error:
            self.problem = f"The model could not be loaded: {error}"

    def _use(self, new: Loaded | None) -> None:
        with self._lock:
            old, self.loaded = (new, None) if new and self._closed else (self.loaded, new)
        if old:
            old.suggester.close()
