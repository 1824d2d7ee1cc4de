"""Runs LiteLLM's proxy where it can reach nothing but the gateway. A script for LiteLLM's own Python, not a module.

Its arguments are two descriptors: the socket on which it serves, and a line to the gateway, whose closing ends it.
"""

import fcntl
import importlib
import os
import socket
import struct
import sys
import threading

NO_NAMESPACE = 77
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def _leave_the_network() -> socket.socket:
    """Enter a network that has only loopback, and return a listener there."""
    try:
        try:
            os.unshare(os.CLONE_NEWNET)
        except PermissionError:
            os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
        with socket.socket() as control:
            fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    except OSError:
        sys.exit(NO_NAMESPACE)
    return socket.create_server(("127.0.0.1", 0))


def _end_with(line: socket.socket) -> None:
    try:
        line.recv(1)
    finally:
        os._exit(0)


def main(front: socket.socket, line: socket.socket) -> None:
    with _leave_the_network() as way_out:
        os.environ["FH_BASE_URL"] = f"http://127.0.0.1:{way_out.getsockname()[1]}/v1"
        socket.send_fds(line, [b"."], [way_out.fileno()])
    threading.Thread(target=_end_with, args=(line,), daemon=True).start()
    uvicorn = importlib.import_module("uvicorn")
    # It never closes an idle connection, so that no call can meet one that is just closing.
    config = uvicorn.Config("litellm.proxy.proxy_server:app", log_level="error", timeout_keep_alive=10**6)
    uvicorn.Server(config).run(sockets=[front])


if __name__ == "__main__":
    main(*(socket.socket(fileno=int(word)) for word in sys.argv[1:]))
