"""Connecting to a TPU, or saying in bounded time why that cannot be done."""

import socket
import time

from tensorbox.errors import TensorBoxError
from tensorbox.system.runtime import tf
from tensorbox.training.cluster.background import in_background
from tensorbox.training.cluster.ports import bypass_proxy, host_and_port

_ANSWER_SECONDS = 15.0  # for finding the TPU by its name, and again for its ports
_CURE = (
    "On a TPU VM, install TensorFlow's TPU build and use --tpu local. From another machine, give "
    "the TPU's name or its grpc://HOST:PORT, and check that it is running."
)


def tpu_strategy(name: str, patience: float) -> tf.distribute.Strategy:
    """`name` is `local`, a Cloud TPU's name or a `grpc://` address. Set-up gets `patience` s."""
    lookup_seconds = min(patience, _ANSWER_SECONDS)
    try:
        resolver, addresses = in_background(lambda: _resolve(name)).result(lookup_seconds)
        bypass_proxy(addresses)
        # TensorFlow would go on trying a closed port, and its thread could not be ended.
        in_background(lambda: _knock(addresses, lookup_seconds)).result(lookup_seconds + 1)
        return in_background(lambda: _initialise(resolver)).result(patience)
    except TimeoutError as error:
        raise TensorBoxError(f"the TPU '{name}' gives no answer. {_CURE}") from error
    except tf.errors.NotFoundError as error:
        raise TensorBoxError(f"TensorFlow finds no TPU at '{name}'. {_CURE}") from error
    except (OSError, RuntimeError, ValueError, tf.errors.OpError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise TensorBoxError(f"the TPU '{name}' cannot be reached ({cause}). {_CURE}") from error


def _resolve(name: str) -> tuple[tf.distribute.cluster_resolver.ClusterResolver, list[str]]:
    resolver = tf.distribute.cluster_resolver.TPUClusterResolver(name)
    jobs = resolver.cluster_spec().as_dict()
    return resolver, [address for addresses in jobs.values() for address in addresses]


def _knock(addresses: list[str], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for address in map(host_and_port, addresses):
        socket.create_connection(address, max(deadline - time.monotonic(), 0.1)).close()


def _initialise(resolver: tf.distribute.cluster_resolver.ClusterResolver) -> tf.distribute.Strategy:
    # The queues, validation and checkpoints stay on this machine, which has the files.
    tf.config.experimental_connect_to_cluster(resolver, make_master_device_default=False)
    tf.tpu.experimental.initialize_tpu_system(resolver)
    return tf.distribute.TPUStrategy(resolver)
