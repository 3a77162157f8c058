class Error(Exception):
    """The base of telquel's errors. The message is one line that names the cause."""


class InvalidArgumentError(Error, ValueError):
    """An option or a request that cannot be honoured."""


class ContextOverflowError(InvalidArgumentError):
    """More tokens than the context holds."""


class NotFoundError(Error, FileNotFoundError):
    """A model, file, tensor or tokenizer that is not there."""


class BadFileError(Error):
    """A file that is damaged or contradicts itself."""


class UnsupportedError(Error, NotImplementedError):
    """Valid, but not implemented."""


class OutOfMemoryError(Error, MemoryError):
    """A model or a context that does not fit."""


class StorageError(Error, OSError):
    """A file that cannot be read or written."""


class NetworkError(Error, ConnectionError):
    """A download that failed."""
