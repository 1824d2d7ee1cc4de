"""System calls whose errors name them, and the messages that leave a sandbox."""

import _signal as signals  # type: ignore[import-not-found]
import _socket as sockets
import ctypes
import marshal
import os
import sys

libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: object, about: str = "") -> int:
    encoded = (os.fsencode(each) if isinstance(each, str) else each for each in arguments)
    result: int = getattr(libc, function)(*(ctypes.c_long(each) if isinstance(each, int) else each for each in encoded))
    if result < 0:
        raise OSError(f"{about or function}: {os.strerror(ctypes.get_errno())}")
    return result


def write(path: str, text: str) -> None:
    with open(path, "wb") as file:
        file.write(text.encode())


def read(path: str) -> bytes:
    """The file's content, or nothing if it cannot be read, as when its process has ended."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def reply(channel: sockets.socket, message: object, *descriptors: int) -> None:
    rights = b"".join(descriptor.to_bytes(4, sys.byteorder) for descriptor in descriptors)
    channel.sendmsg([marshal.dumps(message)], [(sockets.SOL_SOCKET, sockets.SCM_RIGHTS, rights)] if rights else [])  # type: ignore[arg-type]


def processes() -> list[str]:
    """The ids of all in this room but its process 1."""
    return [name for name in os.listdir("/proc") if name.isdigit() and name != "1"]


def kill(process: int, signal: int = signals.SIGKILL) -> None:
    libc.kill(process, signal)  # It may have ended already.
