"""Opening a camera or a network address, without showing its password or trusting a stranger."""

import io
import os
import re
import socket
import ssl
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from tensorbox.errors import TensorBoxError
from tensorbox.media.video.pictures import open_container

if TYPE_CHECKING:
    import av

SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps")
TIMEOUT = 10.0  # seconds of silence after which a connection is given up
PLAYLISTS = ("hls", "dash")  # formats that are lists of further addresses

_SECURE_PORTS = {"https": 443, "rtsps": 322, "rtmps": 443}
_ADDRESS = re.compile(r"([a-z][a-z0-9+.-]+)://", re.IGNORECASE)
_SECRETS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"\w\w:/+(.*)@",  # up to the last @, as people leave / ? and @ unescaped in a password
        r"(?:^|\s)([^\s:/\\]*:[^\s/\\].*)@",  # the same, where rtsp:// was left out
        r"(?:pass|pwd|pas\b|token|key|secret|auth|sig|credential)\w*=([^&;\s]*)",
    )
]


def is_address(source: str) -> bool:
    return bool(_ADDRESS.match(source))


def is_stream(source: str) -> bool:
    """Whether a source is an address or a camera. A file named 0 comes before camera 0."""
    if re.fullmatch(r"[0-9]{1,2}", source):
        return not Path(source).exists()
    return bool(re.fullmatch(r"/dev/video[0-9]+", source)) or is_address(source)


def without_passwords(text: str) -> str:
    """An address, even a mistyped one, with *** for its user, password and fields like token=."""
    matches = (match for pattern in _SECRETS for match in pattern.finditer(text))
    hidden = {place for match in matches for place in range(*match.span(1))}
    letters = ("\0" if place in hidden else letter for place, letter in enumerate(text))
    return re.sub("\0+", "***", "".join(letters))


def name_of(address: str) -> str:
    return f"camera {address}" if address.isdigit() else without_passwords(address)


def connect(address: str) -> "av.container.InputContainer":
    """Open a camera or an address. An encrypted one must show a certificate that is trusted."""
    import av

    if scheme := _ADDRESS.match(address):
        if scheme[1].lower() not in SCHEMES:
            raise TensorBoxError(
                f"{name_of(address)}: a stream's address starts with {', '.join(SCHEMES[:-1])} "
                f"or {SCHEMES[-1]}. Correct it, or give a file's path."
            )
        address = scheme[0].lower() + address[scheme.end() :]
        cure = (
            "Check the address, the user and the password, and that the camera is on. In a "
            "password, write / as %2F, ? as %3F and # as %23."
        )
    else:
        cure = "Check that it is plugged in, free and allowed. Cameras are counted from 0."
    try:
        return _open_address(address) if scheme else _open_camera(address)
    except av.error.ExitError:
        cause = f"no answer in {TIMEOUT:g} s"
    except (av.FFmpegError, OSError) as error:  # its full text would repeat the address
        cause = error.strerror or type(error).__name__
        _check_certificate(address)
    except IndexError:
        cause = "there is no such camera"
    raise TensorBoxError(f"{name_of(address)}: cannot be opened ({cause}). {cure}")


def _open_camera(address: str) -> "av.container.InputContainer":
    import av

    file, kind = f"/dev/video{address}" if address.isdigit() else address, "v4l2"
    options: dict[str, str] = {}
    if sys.platform == "darwin":
        file, kind, options = address, "avfoundation", {"framerate": "30"}
    elif sys.platform == "win32":
        devices = av.device.enumerate_input_devices("dshow")
        cameras = [device for device in devices if "video" in device.media_types]
        file, kind = f"video={cameras[int(address)].name}", "dshow"
    return open_container(file, options, format=kind, timeout=TIMEOUT)


def _open_address(address: str) -> "av.container.InputContainer":
    options = {"rtsp_flags": "prefer_tcp", "analyzeduration": "1000000"}  # UDP loses packets
    options |= {"tls_verify": "1", "ca_file": _trusted_certificates()}
    is_secure = address.startswith("https:")
    if not (is_secure and ".m3u8" in address.lower()):
        container = open_container(address, options, timeout=TIMEOUT)
        if not (is_secure and container.format.name in PLAYLISTS):
            return container
        container.close()
    # FFmpeg does not hand those options on to the parts of a playlist, so they are fetched here.
    options = {"http_persistent": "0", "http_multiple": "0"}
    return open_container(_get(address).url, options, timeout=TIMEOUT, io_open=_fetch)


def _get(address: str, **headers: str) -> Any:
    import requests

    answer = requests.get(address, headers=headers, verify=_trusted_certificates(), timeout=TIMEOUT)
    if not answer.ok:
        raise OSError(answer.status_code, f"Server returned {answer.status_code}")
    return answer


def _fetch(address: str, _: int, options: dict[str, str]) -> io.BytesIO:
    if "end_offset" not in options:
        return io.BytesIO(_get(address).content)
    part = f"bytes={options['offset']}-{int(options['end_offset']) - 1}"
    return io.BytesIO(_get(address, Range=part).content)


def _trusted_certificates() -> str:
    """The file that SSL_CERT_FILE names, or else that of the public authorities."""
    import certifi

    return os.environ.get("SSL_CERT_FILE") or certifi.where()


def _check_certificate(address: str) -> None:
    """Say if a certificate is why `address` cannot be opened. FFmpeg tells only of an I/O error."""
    with suppress(OSError, ValueError):
        parts = urlsplit(address)
        if parts.scheme not in _SECURE_PORTS:
            return
        try:
            context = ssl.create_default_context(cafile=_trusted_certificates())
        except OSError:
            raise TensorBoxError(
                f"SSL_CERT_FILE names {_trusted_certificates()}, which is no file of certificates. "
                "Name a PEM file, or unset it."
            ) from None
        place = parts.hostname, parts.port or _SECURE_PORTS[parts.scheme]
        try:
            with socket.create_connection(place, TIMEOUT) as plain:
                context.wrap_socket(plain, server_hostname=parts.hostname).close()
        except ssl.SSLCertVerificationError as error:
            raise TensorBoxError(
                f"{name_of(address)}: its certificate is not trusted "
                f"({error.verify_message.rstrip('.')}). If the camera is your own, save its "
                "certificate as a PEM file, set SSL_CERT_FILE to that file, and call the camera "
                "by the name in its certificate."
            ) from None
