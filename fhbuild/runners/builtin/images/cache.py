"""The user's images: buildah's storage, a record of each image, and the checkpoints that have used it."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from attrs import evolve

from fhbuild.errors import SetupError
from fhbuild.records.identity import digest
from fhbuild.sandbox.image import Image
from fhbuild.store.cache import user_cache
from fhbuild.store.files import read_record, remove_tree, write_json


class ImageCache:
    """A `key` stands for an image's name, or for all that it is built from."""

    def __init__(self) -> None:
        self.folder = user_cache().absolute() / "images"
        self.storage = self.folder / "storage"
        self.tools = (self.folder / "tools").resolve()
        self.filter = self.tools / "filter.bpf"
        """Written last, so it marks the tools as complete."""

    def _record(self, key: str) -> Path:
        return self.folder / "records" / key / "image.json"

    def find(self, key: str) -> Image | None:
        with suppress(FileNotFoundError):
            image = read_record(self._record(key), Image)
            layers = tuple(self.storage / layer for layer in image.layers)
            return evolve(image, layers=layers) if all(layer.is_dir() for layer in layers) else None
        return None

    def add(self, key: str, image: Image) -> None:
        """Its layers are given relative to the storage, so that the cache can be moved."""
        write_json(self._record(key), image, durable=True)

    def claim(self, key: str, checkpoint: Path) -> None:
        """Keep the image for as long as that checkpoint exists, in whichever workspace."""
        link = self._record(key).with_name("users") / digest(str(checkpoint.absolute()))[:16]
        link.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(checkpoint.absolute())

    @contextmanager
    def using(self, key: str) -> Iterator[Image]:
        """The image, which no prune removes meanwhile."""
        with self.locked(key, fcntl.LOCK_SH):
            if not (image := self.find(key)):
                raise SetupError(f"the task's image is no longer in {self.folder}; run the command again")
            yield image

    @contextmanager
    def locked(self, name: str, kind: int = fcntl.LOCK_EX) -> Iterator[None]:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Keeps others from an image's set-uid files.
        (self.folder / "locks").mkdir(exist_ok=True)
        with (self.folder / "locks" / name).open("a") as file:
            fcntl.flock(file, kind)
            yield

    def system_calls(self) -> bytes:
        return self.filter.read_bytes()

    def images(self) -> dict[str, Image]:
        return {path.parent.name: read_record(path, Image) for path in sorted(self.folder.glob("records/*/image.json"))}

    def forget_unused(self) -> list[Image]:
        """Delete the records of the images that no checkpoint claims and no trial runs on, and return those."""
        forgotten = []
        for key, image in self.images().items():
            home = self._record(key).parent
            if not any(link.exists() for link in home.glob("users/*")):
                with suppress(BlockingIOError), self.locked(key, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    remove_tree(home)
                    forgotten.append(image)
        return forgotten
