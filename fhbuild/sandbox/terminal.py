"""This process's standard streams, lent to a command in a sandbox."""

import asyncio
import os
import signal
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

CHUNK_BYTES = 1 << 16


@contextmanager
def own_streams() -> Iterator[list[int]]:
    """Three descriptors. A terminal is relayed through a new one, so that the sandbox cannot type into the user's."""
    if not os.isatty(0):
        yield [0, 1, 2]
        return
    loop, saved = asyncio.get_running_loop(), termios.tcgetattr(0)
    near, far = os.openpty()
    os.fchmod(far, 0o666)
    termios.tcsetattr(far, termios.TCSANOW, saved)
    os.set_blocking(near, False)

    def resize() -> None:
        termios.tcsetwinsize(near, termios.tcgetwinsize(0))

    def relay(source: int, target: int) -> bool:
        with suppress(OSError):
            if chunk := os.read(source, CHUNK_BYTES):
                with open(target, "wb", closefd=False) as file:
                    file.write(chunk)
                return True
        return False

    def take_keys() -> None:
        if not relay(0, near) and not os.isatty(0):  # The user's terminal is gone.
            loop.remove_reader(0)
            signal.raise_signal(signal.SIGTERM)

    resize()
    loop.add_signal_handler(signal.SIGWINCH, resize)
    loop.add_reader(0, take_keys)
    loop.add_reader(near, relay, near, 1)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield [far, far, far]
    finally:
        loop.remove_reader(0)
        loop.remove_reader(near)
        loop.remove_signal_handler(signal.SIGWINCH)
        relay(near, 1)
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, saved)
        os.close(near)
        os.close(far)
