import io
import sys

import pytest

from tensorbox import console


@pytest.mark.parametrize("speak", [console.say, console.warn, console.error])
@pytest.mark.parametrize(
    ("encoding", "expected"), [("cp1252", b"\xe9 \\u4eba"), ("utf-8", "é 人".encode())]
)
def test_letters_that_the_encoding_lacks_are_escaped(monkeypatch, speak, encoding, expected):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setattr(sys, "stderr", stream)
    speak("é 人")
    assert stream.buffer.getvalue().strip().endswith(expected)


def test_a_program_without_streams_is_served(monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    monkeypatch.setattr(sys, "stderr", None)
    with console.native_stderr_hidden(), console.progress_bar("Working", 1):
        console.say("a line")
        console.warn("a line")
