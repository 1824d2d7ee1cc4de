"""Tells the provider's failures from the harness's, so that an outage is never scored as a lost task."""

import time
from typing import Literal

from fhbuild.records.tries import Abort
from fhbuild.records.values import Json

Fault = Literal["lasting", "passing"]
"""lasting: no retry will help, as with credit or credentials. passing: overload, a rate limit or a broken line."""

ACCOUNT_STATUSES = {401, 402, 403, 412}
ACCOUNT_ERRORS = {
    "authentication_error",
    "billing_error",
    "exceeded_current_quota_error",
    "insufficient_quota",
    "invalid_api_key",
    "invalid_authentication_error",
    "permission_denied_error",
    "permission_error",
}
REQUEST_ERRORS = {
    "content_filter",
    "context_length_exceeded",
    "invalid_prompt",
    "invalid_request_error",
    "request_too_large",
}


def fault_of(status: int, error: Json) -> Fault | None:
    """None when the request itself was wrong. Under HTTP 200, only the error can say what happened."""
    names = {str(error.get(key)) for key in ("type", "code", "status")}
    if status < 300:
        codes = [int(name) for name in names if len(name) == 3 and name.isdecimal()]
        status = min(codes, default=400 if names & REQUEST_ERRORS else 500)
    if status in ACCOUNT_STATUSES or names & ACCOUNT_ERRORS or 300 <= status < 400:
        return "lasting"
    return "passing" if status in (408, 429) or status >= 500 else None


class Health:
    def __init__(self, outage_seconds: float) -> None:
        self._outage_seconds = outage_seconds
        self._failing_since: float | None = None
        self._problem = ""

    def observe(self, fault: Fault | None, problem: str) -> Abort | None:
        if fault == "lasting":
            return Abort(kind="provider", detail=f"the provider refused the call: {problem}")
        if fault is None:
            self._failing_since = None
            return None
        self._failing_since, self._problem = self._failing_since or time.monotonic(), problem
        seconds = time.monotonic() - self._failing_since
        if seconds < self._outage_seconds:
            return None
        return Abort(kind="provider", detail=f"the provider failed every call for {seconds:.0f} s: {problem}")

    def is_stalled(self, silent_seconds: float, streamed: bool) -> bool:
        """An unstreamed call is silent for as long as the model thinks, so it gets longer."""
        return silent_seconds >= self._outage_seconds * (1 if streamed else 3)

    def at_end(self) -> Abort | None:
        if self._failing_since is None:
            return None
        return Abort(kind="provider", detail=f"the provider was still failing when the harness ended: {self._problem}")
