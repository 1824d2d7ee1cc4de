from attrs import define, field


@define(kw_only=True)
class Faults:
    """What goes wrong next. A whole number says how many times, and counts down."""

    create_times_out: int = 0
    """The runtime is created, the reply is 504, and the idempotency key is forgotten."""
    allows_twins: bool = False
    """Two runtimes may have one name."""
    ready_after_seconds: float = 0.0
    broken_restore: int = 0
    refuses_quota: int = 0
    """RESOURCE_EXHAUSTED, though the list of runtimes shows room."""
    failed_checkpoint: int = 0
    checkpoint_after_seconds: float = 0.0
    cut_archive: int = 0
    corrupt_archive: int = 0
    drop_socket_on: list[str] = field(factory=list)
    """Each is dropped once, just after a command that holds this text has been received."""
    page_size: int = 100
    ignores: tuple[str, ...] = ()
    """Keys of a PATCH that are accepted and not applied."""
    exposes_secrets: bool = False
    """Variables hold the real values, not the stub."""
    is_down: bool = False

    def take(self, name):
        left = getattr(self, name)
        setattr(self, name, max(0, left - 1))
        return left > 0

    def take_drop(self, command):
        text = next((text for text in self.drop_socket_on if text in command), None)
        if text:
            self.drop_socket_on.remove(text)
        return bool(text)
