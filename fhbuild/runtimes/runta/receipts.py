"""What this workspace has on Runta. Each is written before the thing is asked for, and is our only title to it."""

from pathlib import Path
from typing import Literal

from attrs import field, frozen

from fhbuild.records.tries import FORMAT_VERSION
from fhbuild.store.files import read_record, write_json


@frozen(kw_only=True)
class Receipt:
    format_version: int = FORMAT_VERSION
    name: str
    endpoint: str | None
    """As configured; None leaves it to the SDK."""
    account: str
    """A digest of the endpoint and the token, to tell "it is gone" from "it is another tenant's"."""
    id: str | None = None


@frozen(kw_only=True)
class RuntimeReceipt(Receipt):
    builds: str | None = None
    """The key of the checkpoint that is built in it; None for a try's."""
    is_armed: bool = False
    """Prepared and confined, so its worker may have been started."""


@frozen(kw_only=True)
class CheckpointReceipt(Receipt):
    harness: str
    state: Literal["building", "failed", "ready"] = "building"
    code: str | None = None
    """The digest of the copy of fhbuild that it holds; None until it is provisioned."""
    registries: dict[str, list[str]] = field(factory=dict)
    """Each package client's hosts, as set up in the runtime."""

    @property
    def builder(self) -> str:
        return f"{self.name}-build"


@frozen
class ReceiptStore[R: Receipt]:
    folder: Path
    kind: type[R]

    def path(self, key: str) -> Path:
        return self.folder / f"{key}.json"

    def listing(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob("*.json"))

    def get(self, key: str) -> R | None:
        try:
            return read_record(self.path(key), self.kind)
        except FileNotFoundError:
            return None

    def put(self, key: str, receipt: R) -> R:
        write_json(self.path(key), receipt, durable=True)
        return receipt

    def drop(self, key: str) -> None:
        self.path(key).unlink(missing_ok=True)
