"""The errors that eqdisc raises on purpose. Each message gives the cause and the way out."""


class EqdiscError(Exception):
    """Anything that the user can put right. The command prints it without a traceback."""


class InputError(EqdiscError, ValueError):
    """Data, a file or an argument cannot be used as given."""


class EngineError(EqdiscError, RuntimeError):
    """A search engine is not set up, or stopped working."""
