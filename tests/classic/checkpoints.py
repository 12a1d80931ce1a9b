"""Checkpoints as TensorFlow 1 wrote them."""

from tensorbox.system.runtime import tf


def save(path, tensors, single_file=False):
    names, values = list(tensors), [tf.constant(value) for value in tensors.values()]
    path.parent.mkdir(parents=True, exist_ok=True)
    if single_file:
        tf.raw_ops.Save(filename=str(path), tensor_names=names, data=values)
    else:
        slices = [""] * len(names)
        tf.raw_ops.SaveV2(
            prefix=str(path), tensor_names=names, shape_and_slices=slices, tensors=values
        )
    return path


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
