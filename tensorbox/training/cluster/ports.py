"""Where a task listens: on the address that its cluster knows it by, and on no other."""

import ipaddress
import os
import socket
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress

import psutil

from tensorbox.errors import TensorBoxError

LOOPBACK = "127.0.0.1"


def host_and_port(address: str) -> tuple[str, int]:
    """Split `host:port`. An IPv6 host loses its brackets."""
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def free_port() -> int:
    """A port that nothing on this machine is using now."""
    with socket.socket() as reserved:
        reserved.bind(("", 0))
        return reserved.getsockname()[1]


def bypass_proxy(addresses: Iterable[str]) -> None:
    """Keep gRPC from sending the cluster's traffic to the web proxy that `http_proxy` names."""
    exempt = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", ""))  # noqa: SIM112
    hosts = sorted({host_and_port(address)[0] for address in addresses})
    os.environ["no_grpc_proxy"] = ",".join(filter(None, [exempt, *hosts]))  # noqa: SIM112


def listen(address: str, cluster: Collection[str]) -> socket.socket:
    """A server socket for the task at `address`, one of `cluster`."""
    host, port = host_and_port(address)
    ip, _ = _place(host, cluster) or ("", "")
    family = socket.AF_INET6 if ":" in (ip or host) else socket.AF_INET
    try:
        return socket.create_server((ip, port), family=family, backlog=1024)
    except OSError as error:
        raise TensorBoxError(
            f"this task cannot listen at {address} ({error.strerror}). Choose a free port, and "
            "start each task once."
        ) from error


def confine(address: str, cluster: Collection[str]) -> None:
    """Tie the server that TensorFlow has started at `address` to that address's interface.

    TensorFlow listens on all of them, whatever it is told. Only Linux can undo that.
    """
    host, port = host_and_port(address)
    if sys.platform != "linux" or not (place := _place(host, cluster)):
        return
    for each in psutil.Process().net_connections("tcp"):
        if each.status == psutil.CONN_LISTEN and each.laddr.port == port:
            with socket.socket(fileno=os.dup(each.fd)) as server, suppress(PermissionError):
                server.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, place[1].encode())


def _place(host: str, cluster: Collection[str]) -> tuple[str, str] | None:
    """The IP address and the interface by which the cluster reaches this machine as `host`.

    None if this machine cannot tell: it is behind NAT, or, like Debian, it calls itself 127.0.1.1.
    """
    ip = _resolved(host)
    if _is_loopback(ip):
        is_local = all(_is_loopback(_resolved(host_and_port(each)[0])) for each in cluster)
        return (ip, "lo") if is_local else None
    for name, addresses in psutil.net_if_addrs().items():
        if name != "lo" and any(each.address == ip for each in addresses):
            return ip, name.partition(":")[0]  # `eth0:1` is a second address of `eth0`
    return None


def _resolved(host: str) -> str:
    try:
        return host if ":" in host else socket.gethostbyname(host)
    except OSError:
        return ""


def _is_loopback(ip: str) -> bool:
    return bool(ip) and ipaddress.ip_address(ip).is_loopback
