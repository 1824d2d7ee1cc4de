"""The connection to Runta, and what belongs to the whole tenant: its secrets, checkpoints and list of runtimes."""

import logging
import tarfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import runta
from websockets.exceptions import WebSocketException

from fhbuild.errors import ConfigError, SetupError, TransportError
from fhbuild.formatting import one_line
from fhbuild.records.identity import digest
from fhbuild.records.manifest import RuntimeSettings
from fhbuild.runtimes.runta.receipts import Receipt

SDK_ATTEMPTS = 3
"""Its default of 16 would make a quota refusal, which it takes for a passing fault, look like a hang."""
_FAULTS = (runta.RuntaError, httpx.HTTPError, WebSocketException, tarfile.TarError, OSError)

logging.getLogger("runta").addHandler(logging.NullHandler())  # Else it prints each fault that we go on to retry.


@contextmanager
def refusal_of(what: str) -> Iterator[None]:
    """For calls before any agent has started, when a request that Runta finds wrong need not keep the try."""
    try:
        yield
    except runta.ApiError as error:
        if error.status_code in (400, 403, 404, 422):
            raise SetupError(f"Runta refused {what} ({one_line(error)})") from None
        raise


class Tenant:
    def __init__(self, settings: RuntimeSettings) -> None:
        self.settings = settings
        try:
            self.sdk = runta.Runta(endpoint=settings.endpoint, retry_max_attempts=SDK_ATTEMPTS)
        except runta.ConfigError as error:
            raise ConfigError(
                f"Runta has no login ({one_line(error)}); export RUNTA_TOKEN or run `runta login`"
            ) from None
        # Only the SDK's private client says which endpoint and token it chose. Its version is pinned.
        self.endpoint, token = self.sdk._http.endpoint, self.sdk._http.token
        if not self.endpoint.startswith(("https://", "http://")):
            raise ConfigError("runtime.endpoint (or RUNTA_ENDPOINT) must look like https://host; add the scheme")
        if not (token.isascii() and token.isprintable()):
            raise ConfigError("RUNTA_TOKEN holds a line break or a character that no token has; export it again")
        self.account = digest([self.endpoint, token])[:16]
        self._rest = httpx.Client(headers={"Authorization": f"Bearer {token}"}, timeout=30, trust_env=False)
        self._secret_ids: dict[str, str] = {}

    def persist[T](self, operation: Callable[[], T]) -> T:
        """Repeat a whole operation, which must be safe to repeat, until it gets through."""
        for _ in range(self.settings.transport_attempts):
            try:
                return operation()
            except _FAULTS as error:
                problem = one_line(error) or type(error).__name__
                if getattr(error, "status_code", None) == 401:
                    raise TransportError(f"Runta refused the token ({problem}); export a valid RUNTA_TOKEN") from None
            time.sleep(self.settings.retry_delay_seconds)
        raise TransportError(f"Runta at {self.endpoint} failed ({problem}); nothing is lost, so run the command again")

    def rest(self, method: str, path: str, **options: Any) -> dict[str, Any]:
        """For what the SDK lacks: injection rules, and turning off the idle policy."""
        response = self._rest.request(method, f"{self.endpoint}/v2/{path}", **options)
        if not response.is_success:
            raise runta.ApiError(response.text, status_code=response.status_code)
        return dict(response.json()["data"])

    def confirm_gone(self, receipt: Receipt, path: Path) -> None:
        """What another tenant cannot see may be alive, and hold the only copy of paid evidence."""
        if receipt.account != self.account:
            raise TransportError(
                f"{receipt.name} was made with another Runta token or endpoint, and is not visible with this one; "
                f"use that one, or delete {path} to give it up"
            )

    def has_secret(self, name: str) -> bool:
        return any(secret.display_name == name for secret in self.sdk.secrets.list())

    def secret_id(self, name: str, value: str | None) -> str:
        """An exported key replaces the stored one, once a command."""
        if name not in self._secret_ids:
            with refusal_of(f"the secret {name}"):
                self._secret_ids[name] = (self.sdk.secrets.set(name, value) if value else self.sdk.secrets.get(name)).id
        return self._secret_ids[name]

    def checkpoints_named(self, name: str) -> list[runta.CheckpointInfo]:
        """A request that was repeated after a lost reply may have made two."""
        return [checkpoint for checkpoint in self.sdk.checkpoints.list() if checkpoint.display_name == name]
