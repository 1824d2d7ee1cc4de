"""Keeps the real key out of what a provider sends back."""

from collections.abc import AsyncIterator
from urllib.parse import quote

MARK = b"[redacted]"
SHORTEST_KEY_IN_ERRORS = 4
SHORTEST_KEY_IN_ANSWERS = 12
"""A local server's placeholder key, such as "dummy", is also a word that a model may write."""


class Redactor:
    def __init__(self, secret: str, shortest: int) -> None:
        spellings = {secret, secret.replace("/", "\\/"), quote(secret, safe="")} if len(secret) >= shortest else set()
        self._spellings = sorted((spelling.encode() for spelling in spellings), key=len, reverse=True)

    def text(self, text: str) -> str:
        return self._redacted(text.encode(errors="replace")).decode()

    async def stream(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Holds back only an ending that could be the start of the key, so a whole event is never delayed."""
        held = b""
        async for chunk in chunks:
            data = self._redacted(held + chunk)
            safe = min((_start_of_prefix(data, spelling) for spelling in self._spellings), default=len(data))
            held = data[safe:]
            if safe:
                yield data[:safe]
        if held:
            yield held

    def _redacted(self, data: bytes) -> bytes:
        for spelling in self._spellings:
            data = data.replace(spelling, MARK)
        return data


def _start_of_prefix(data: bytes, key: bytes) -> int:
    """Where the longest ending of `data` that begins `key` starts."""
    start = max(0, len(data) - len(key))
    while (start := data.find(key[0], start)) >= 0:
        if key.startswith(data[start:]):
            return start
        start += 1
    return len(data)
