"""Reads a provider's error, to tell whose fault it is.

Providers agree on neither statuses nor codes: spent credit comes as 400, 402, 403, 429 and 500, and a 403 may be about
one prompt. So the words decide, and the status only where they say nothing. An error may quote the request, which the
agent wrote, so words that the provider merely repeats decide nothing.
"""

import json
import re
from collections.abc import Iterator
from functools import cached_property

from fhbuild.gateway import wordings
from fhbuild.records.ledger import Fault

MAX_READ_CHARACTERS = 4000
_CODE_KEYS = ("type", "code", "status", "status_code", "error_code", "reason", "limit_source")
_MESSAGE_KEYS = ("message", "msg", "status_msg", "title", "error", "detail", "errorMessage", "error_msg", "raw")
_INNER_KEYS = ("error", "errors", "detail", "details", "metadata", "innererror", "base_resp", "response")

_BY_STATUS: dict[int, Fault] = {403: "denied", 413: "overflow", 451: "denied"}
_CLAUSE_BREAK = re.compile(r"""[:"`\[\]{}\n=]|(?<!\w)'|'(?!\w)|\. """)


class ProviderError:
    """`error` is the reply's text or its parsed error. `sent` is all that the harness wrote: body, headers, query."""

    def __init__(self, status: int, error: object, sent: object = None) -> None:
        document = _parsed(error) if isinstance(error, str) else error
        fields = list(_fields(document))
        codes = [str(value) for key, value in fields if key in _CODE_KEYS]
        messages = [str(value) for key, value in fields if key in _MESSAGE_KEYS]
        self._codes = _plain(" ; ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|-", " ", code) for code in codes))
        self._message = _plain("\n".join(messages) or (document if isinstance(document, str) else ""))
        self._sent = sent
        self._status = status
        if status < 300:  # An error inside a reply that began well.
            stated = [int(code) for code in codes if re.fullmatch(r"[45]\d\d", code)]
            self._status = min(stated, default=400 if "invalid request" in self._codes else 500)

    def fault(self, model: str, *, has_retry_after: bool = False, was_served: bool = False) -> Fault:
        """`was_served`: the provider has already answered a call on this route."""
        status, says = self._status, self._says
        is_busy = status in (408, 409, 423, 424, 425, 429, 498, 499) or (status >= 500 and status != 501)
        if 300 <= status < 400:
            return "lasting"
        if says(wordings.TOO_DEAR):
            return "denied"
        if says(wordings.NO_MONEY) or says(wordings.BAD_KEY):
            return "passing" if has_retry_after or says(wordings.WAIT_A_LITTLE) else "lasting"
        is_temporary = has_retry_after or says(wordings.TEMPORARY) or says(wordings.WAIT_A_LITTLE)
        if not (status == 429 or (is_busy and is_temporary)):
            if says(wordings.OVERFLOW) and not says(wordings.WAIT_A_LITTLE):
                return "overflow"
            if says(wordings.MODERATION):
                return "moderation"
            if says(wordings.BAD_REQUEST) and not is_temporary:
                return "request"
        if is_temporary:
            return "passing"
        name = re.escape(_plain(model))
        if says(wordings.NO_MODEL.replace("{name}", name)):
            return "lasting"
        if is_busy:
            return "passing"
        if status in (401, 402, 407, 410, 412) or says(wordings.ABOUT_MONEY):
            return "lasting"
        if not re.search(wordings.ABOUT_THE_REQUEST, self._message) and (
            (status == 404 and was_served)
            or says(wordings.ABOUT_THE_ACCOUNT)
            or says(wordings.ABOUT_THE_MODEL.replace("{name}", name))
        ):
            return "lasting"
        return _BY_STATUS.get(status, "request")

    def _says(self, pattern: str) -> bool:
        found = re.finditer(pattern, self._message)
        return bool(re.search(pattern, self._codes)) or not all(map(self._is_echo, found))

    def _is_echo(self, match: re.Match[str]) -> bool:
        """Whether the request has these words, and the message quotes them or complains of them.

        A task may be about empty accounts, so words that open a message are the provider's own even then.
        """
        if _words(match[0]) not in self._sent_words:
            return False
        before, after = self._message[: match.start()], self._message[match.end() :]
        *earlier, start = _CLAUSE_BREAK.split(before)
        clause = start + match[0] + _CLAUSE_BREAK.split(after)[0]
        is_quoted = bool(earlier) and _words(clause) in self._sent_words
        return is_quoted or bool(re.search(wordings.COMPLAINT, f"{before} {after}"))

    @cached_property
    def _sent_words(self) -> str:
        return _words(json.dumps(self._sent, ensure_ascii=False).lower())


def is_refusal(reply: str) -> bool:
    """Whether a reply with HTTP 200 and no content has a message in its place, as MiniMax and Zhipu refuse."""
    return any(key in _MESSAGE_KEYS and value for key, value in _fields(_parsed(reply)))


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text


def _fields(value: object, depth: int = 6) -> Iterator[tuple[str, object]]:
    """The codes and messages at any depth, but not the fields in which a server returns its input."""
    if depth and isinstance(value, list):
        for item in value[:10]:
            yield from _fields(item, depth - 1)
    elif depth and isinstance(value, dict):
        for key, item in value.items():
            if isinstance(item, str | int):
                yield key, item
            elif key in _INNER_KEYS:
                yield from _fields(item, depth - 1)


def _plain(text: str) -> str:
    """Lower case and without links: a rate limit's message often points to a billing page."""
    return re.sub(r"https?://\S+", "", text[:MAX_READ_CHARACTERS]).lower().replace("_", " ")


def _words(text: str) -> str:
    """Without punctuation or JSON's escapes, which a quotation may add or drop."""
    return re.sub(r"(\\[nrt]|[\W_])+", " ", text).strip()
