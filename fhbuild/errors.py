"""Expected failures. Each message is one line that names the file or key, the cause and the fix."""


class FhbuildError(Exception):
    """Shown to the user without a traceback."""


class ConfigError(FhbuildError):
    """The configuration, or a file that it names, is wrong."""


class EvidenceError(FhbuildError):
    """Stored or imported evidence cannot be read."""


class SetupError(FhbuildError):
    """A checkpoint or a trial's environment could not be prepared. No agent has started."""


class TransportError(FhbuildError):
    """A runtime cannot be reached. Its try may still be running, so it is kept for a later command."""
