"""Reads a provider's error, to tell whose fault it is.

Providers agree on neither statuses nor codes: spent credit comes as 400, 402, 403, 429 and 500, and a 403 may be about
one prompt. So the words decide, and the status only where they say nothing. An error may quote the request, which the
agent wrote, so words that the provider merely repeats decide nothing.
"""

import json
import re
from collections.abc import Iterator
from functools import cached_property

from fhbuild.records.ledger import Fault

MAX_READ_CHARACTERS = 4000
_CODE_KEYS = ("type", "code", "status", "status_code", "error_code", "reason", "limit_source")
_MESSAGE_KEYS = ("message", "msg", "status_msg", "title", "error", "detail", "errorMessage", "error_msg", "raw")
_INNER_KEYS = ("error", "errors", "detail", "details", "metadata", "innererror", "base_resp", "response")

# Each is matched against lower-case text in which spaces stand for underscores.
_NO_MONEY = (
    r"insufficient (\w+ )?(balance|credits?|funds?|quota)|(credit|account) balance|balance (is )?(too low|depleted)"
    r"|(out of|no|not enough|more|purchase|add|buy) (\w+ )?(credits?|funds|balance)|credits? (\w+ ){0,2}exhausted"
    r"|(spend(ing)?|billing|credit|usage|key|cost|monthly) (hard )?(limit|cap)s?\b|exceeded (your )?current quota"
    r"|billing (error|not active)|payment required|arrear|overdue|good standing|\btop[ -]?up\b|recharge"
    r"|budget (\w+ ){0,2}(exceeded|exhausted|reached)|(exceeded|over|out of) (\w+ )?budget|budget limit"
    r"|(account|organi[sz]ation|workspace|project|team) (\S+ ){0,3}(suspended|deactivated|disabled|blocked|not active"
    r"|flagged|banned|locked|frozen|paused|closed)|access (was )?terminated|余额|欠费|充值|额度"
)
_TOO_DEAR = r"fewer max tokens|can only afford"
"""There is money left, for a request with a smaller cap."""
_ABOUT_MONEY = (
    r"\b(credits?|balance|billing|payments?|funds|quotas?|spend(ing)?|subscription|invoices?|wallet|prepaid|unpaid"
    r"|allowance|(free|your) (trial|tier|plan)|(monthly|daily|weekly|your) budget)\b"
)
_BAD_KEY = (
    r"(invalid|incorrect|expired|revoked|missing) (x-)?api[ -]?key|api[ -]?key (\w+ ){0,2}(not valid|invalid|expired)"
    r"|authentication (error|fail)|invalid authentication|(location|region|territory) (is )?not supported"
)
_NO_MODEL = (
    r"(model|deployment|{name})['\"`]?:? (\S+ )?((is|was|has|has been|could) )?(not (be )?(found|available|deployed"
    r"|loaded|supported|served|exist)|does(n't| not) exist|no longer|decommissioned|deprecated|retired|discontinued"
    r"|removed|unavailable|disabled|offline|reached (its )?end)|(unknown|invalid|unsupported|no such|not a valid"
    r"|non-serverless|(could not|cannot|unable to) find( the)?|access to( the| this)?) model|模型不存在"
    r"|no (endpoints? found|available channels?|healthy deployments?) for|no deployments available"
)
_WAIT_A_LITTLE = (
    r"\bin[ -]flight|(retry|again|wait) (in |after )?[\d.]+ ?(ms|s|sec)"
    r"|per[ -]?(min|sec)|concurrent (req|call|conn)|concurrency"
)
_TEMPORARY = (
    r"overload|rate[ -]?limit|too many requests|again (later|shortly)|temporar|(at|over) capacity|is loading"
    r"|internal (server )?error|service unavailable"
)
_OVERFLOW = (
    r"context (length|window|size|limit|overflow)|maximum (context|prompt|model|input) |max model len|token limit"
    r"|(prompt|input|request|message|conversation)s? (\w+ ){0,2}too (long|large)|too many (\w+ )?tokens"
    r"|token count.{0,30} exceeds|reduce the length|(input|prompt) (length|tokens?) (\S+ ){0,3}exceed"
    r"|range of input length|上下文长度|超过最大长度|超长"
)
_MODERATION = (
    r"moderat|flagged|content (\w+ )?(filter|polic|risk|violat|blocked)|usage (polic|guideline)|policy violation"
    r"|safety|prohibited|inappropriate|(unsafe|sensitive|harmful) (content|word|information)|high risk"
    r"|data inspection|invalid prompt|(prompt|input|request|content) (\w+ ){0,2}blocked|blocked by|firewall"
    r"|you have been blocked|violat\w+ (\S+ ){0,3}(polic|guideline|terms)|敏感|违规"
)
_BAD_REQUEST = (
    r"(failed|unable) to parse (the )?(tool|input)|tool use failed|(unknown|unsupported|unrecognized) (request )?"
    r"(param|field|argument)|image input|chat template|jinja"
)
_ABOUT_A_PART = r"\b(previous|item|file|tools?|image|container|conversation|support|parameters?|requested providers?)\b"
_COMPLAINT = (
    r"\b(invalid|unknown|unexpected|unsupported|unrecognized|malformed|bad|duplicate|missing|expected|must|near|parse"
    r"|should|schema|cannot|could not|failed|rejected|not (a )?(valid|allowed|permitted|supported|found))\b"
)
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
        if says(_TOO_DEAR):
            return "denied"
        if says(_NO_MONEY) or says(_BAD_KEY):
            return "passing" if has_retry_after or says(_WAIT_A_LITTLE) else "lasting"
        is_temporary = has_retry_after or says(_TEMPORARY) or says(_WAIT_A_LITTLE)
        if not (status == 429 or (is_busy and is_temporary)):
            if says(_OVERFLOW) and not says(_WAIT_A_LITTLE):
                return "overflow"
            if says(_MODERATION):
                return "moderation"
            if says(_BAD_REQUEST) and not is_temporary:
                return "request"
        if is_temporary:
            return "passing"
        if says(_NO_MODEL.replace("{name}", re.escape(_plain(model)))):
            return "lasting"
        if is_busy:
            return "passing"
        if status in (401, 402, 407, 410, 412) or says(_ABOUT_MONEY):
            return "lasting"
        if status == 404 and was_served and not re.search(_ABOUT_A_PART, self._message):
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
        return is_quoted or bool(re.search(_COMPLAINT, f"{before} {after}"))

    @cached_property
    def _sent_words(self) -> str:
        return _words(json.dumps(self._sent, ensure_ascii=False).lower())


def is_refusal(reply: str) -> bool:
    """Whether a reply with HTTP 200 and no content has a message in its place, as MiniMax and Zhipu refuse."""
    return any(key in _MESSAGE_KEYS and value for key, value in _fields(_parsed(reply)))


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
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
