"""The classic recipe: the original TensorBox's network and losses."""

from tensorbox.errors import TensorBoxError
from tensorbox.hypes.groups import NetworkSettings
from tensorbox.model.classic.heads import START, Head, Rezoom
from tensorbox.model.classic.loss import Criterion
from tensorbox.model.classic.neck import Neck
from tensorbox.model.decoders import LSTM, OverFeat
from tensorbox.model.encoders import ARCHITECTURES, Architecture, Encoder, Pixels
from tensorbox.model.encoders.chain import Stage
from tensorbox.model.layers import Scope
from tensorbox.model.parts import Decoder, Parts

__all__ = ["Criterion", "build_parts"]

# For every backbone. It works because each layer normalises by the statistics of its own input.
_PIXELS = Pixels(mean=(117.0, 117.0, 117.0), deviation=(1.0, 1.0, 1.0))


def build_parts(settings: NetworkSettings, seed: int) -> Parts:
    """Build the layers, with random starting weights that depend on `seed`."""
    architecture = ARCHITECTURES[settings.slim_basename]
    top = _top(architecture, settings)
    attention = _attention(architecture, settings) if settings.use_rezoom else None
    used = [stage.name for stage in (top, attention) if stage]
    last = max(used, key=list(architecture.end_points()).index)
    backbone = Encoder(architecture, last, _PIXELS, folded=False, seed=seed)

    scope = Scope("decoder", seed)
    inputs, width = settings.later_feat_channels, settings.lstm_size
    decoder: Decoder = (
        LSTM(scope, inputs, width, settings.num_lstm_layers, settings.rnn_len, START)
        if settings.use_lstm
        else OverFeat(scope, inputs, width, START)
    )
    neck = Neck(Scope("", seed), settings, top, attention)
    head = Head(scope, settings)
    rezoom = Rezoom(scope, settings) if settings.use_rezoom else None
    class_outputs = [matrix for part in (head, rezoom) if part for matrix in part.logits.matrices]
    return Parts(backbone, neck, decoder, head, rezoom, class_outputs)


def _top(architecture: Architecture, settings: NetworkSettings) -> Stage:
    # Before there was a key for it, both decoders read Mixed_5b.
    default = _default(architecture, settings.region_size, "Mixed_5b")
    top = architecture.end_point(settings.slim_top_lname or default, "slim_top_lname")
    if top.stride != settings.region_size:
        raise TensorBoxError(
            f"hypes: region_size is {settings.region_size}, but the top map {top.name} has stride "
            f"{top.stride}. The classic recipe needs them equal: change region_size or "
            "slim_top_lname."
        )
    _check_channels(top, "later_feat_channels", settings.later_feat_channels)
    return top


def _attention(architecture: Architecture, settings: NetworkSettings) -> Stage:
    default = _default(architecture, 8, "Mixed_3b", f"{architecture.name}/block1")
    stage = architecture.end_point(settings.slim_attention_lname or default, "slim_attention_lname")
    _check_channels(stage, "early_feat_channels", settings.early_feat_channels)
    return stage


def _default(architecture: Architecture, stride: int, *customary: str) -> str:
    """The original's end point at `stride` where the backbone has it, or else the last there."""
    stages = architecture.end_points()
    fitting = (name for name in customary if name in stages and stages[name].stride == stride)
    return next(fitting, architecture.last_at(stride).name)


def _check_channels(stage: Stage, key: str, kept: int) -> None:
    if kept > stage.channels:
        raise TensorBoxError(
            f"hypes: {key} is {kept}, but {stage.name} has only {stage.channels} channels. "
            f"Set {key} to {stage.channels} or less."
        )
