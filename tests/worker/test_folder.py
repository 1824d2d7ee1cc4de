"""A folder that cannot be read is not taken for one that is not there."""

import errno

import pytest

from fhbuild.schedule.trials import SharedTrials, holds_valid_try
from fhbuild.store.tries import read_try
from fhbuild.worker.folder import WorkerFolder


@pytest.fixture
def unreadable(tmp_path):
    """Any look at it fails, for root too."""
    (path := tmp_path / "acme-0123").symlink_to("x" * 300)
    return path


@pytest.mark.parametrize(
    "look",
    [
        lambda path: WorkerFolder(path).poll(),
        lambda path: WorkerFolder(path).seal(),
        lambda path: holds_valid_try(path, variant=None),
        read_try,
        lambda path: SharedTrials(path.parent).folders("acme", "any"),
    ],
    ids=["has it started", "has it evidence", "is it paid for", "whose is it", "has another run paid"],
)
def test_an_error_is_no_answer(unreadable, look):
    with pytest.raises(OSError) as raised:
        look(unreadable)
    assert raised.value.errno == errno.ENAMETOOLONG
