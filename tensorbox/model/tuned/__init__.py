"""The tuned recipe: a cut backbone with folded norms, a light neck, and IoU-aware losses."""

import math

from tensorbox.errors import TensorBoxError
from tensorbox.hypes.groups import NetworkSettings
from tensorbox.model.decoders import LSTM, OverFeat
from tensorbox.model.encoders import ARCHITECTURES, Encoder
from tensorbox.model.layers import Scope, normal
from tensorbox.model.parts import Decoder, Parts
from tensorbox.model.tuned.heads import Head, Rezoom
from tensorbox.model.tuned.loss import Criterion
from tensorbox.model.tuned.neck import Neck

__all__ = ["Criterion", "build_parts"]


def build_parts(settings: NetworkSettings, seed: int) -> Parts:
    """Build the layers, with random starting weights that depend on `seed`."""
    architecture = ARCHITECTURES[settings.slim_basename]
    top, attention = (
        architecture.last_at(16),
        architecture.last_at(4 if settings.region_size <= 8 else 8),
    )
    if settings.slim_top_lname:
        top = architecture.end_point(settings.slim_top_lname, "slim_top_lname")
    if settings.slim_attention_lname:
        attention = architecture.end_point(settings.slim_attention_lname, "slim_attention_lname")
    backbone = Encoder(architecture, top.name, architecture.pixels, folded=True, seed=seed)

    used = [stage for stage in architecture.end_points().values() if stage.name in backbone.layers]
    if attention.name not in backbone.layers:
        if settings.slim_attention_lname:
            raise TensorBoxError(
                f"hypes: slim_attention_lname ({attention.name}) comes after the top map "
                f"({top.name}). Name an earlier end point, or a later slim_top_lname."
            )
        attention = top
    finest = min(settings.region_size, top.stride)
    laterals = {stage.stride: stage for stage in used if stage.stride >= finest}  # the last of each

    scope = Scope("decoder", seed)
    inputs, width = settings.later_feat_channels, settings.lstm_size
    start = normal(1 / math.sqrt(inputs + width))
    decoder: Decoder = OverFeat(scope, inputs, width, start)
    if settings.use_lstm:
        decoder = LSTM(scope, inputs, width, settings.num_lstm_layers, settings.rnn_len, start)

    semantic_model = None
    if settings.semantic_model:
        semantic, (columns, rows) = ARCHITECTURES[settings.semantic_model], settings.semantic_grid
        last = semantic.last_at(16).name
        semantic_model = Encoder(semantic, last, semantic.pixels, True, seed, (columns, rows))
    tokens = semantic_model.top if semantic_model else None
    sampled = attention if settings.use_rezoom else None
    neck = Neck(Scope("neck", seed), settings, laterals, sampled, tokens)
    head = Head(scope / "head", settings)
    rezoom = Rezoom(scope / "rezoom", settings) if settings.use_rezoom else None
    classifiers = [part.logits for part in (head, rezoom) if part]
    class_outputs = [variable for layer in classifiers for variable in layer.variables]
    return Parts(backbone, neck, decoder, head, rezoom, class_outputs, semantic_model)
