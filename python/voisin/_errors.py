"""Exceptions. Each is also the built-in one that a caller would catch.

A built-in class that has a constructor of its own comes first, or tblib could not unpickle it."""


class Error(RuntimeError):
    """Any failure that Voisin reports."""


class InvalidError(Error, ValueError):
    """A bad argument, or bad data."""


class InvalidTypeError(InvalidError, TypeError):
    """An argument or an element of the wrong type."""


class UnsupportedError(InvalidError, NotImplementedError):
    """A sound request that this release, build or device cannot honour."""


class OutOfMemoryError(MemoryError, Error):
    """Too little memory on the host, on the device, or within the budget."""


class DeviceError(Error):
    """A device that is missing or unusable, or a driver that failed."""


class FileError(OSError, Error):
    """A file could not be opened, read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """A file to be read does not exist."""


class FormatError(FileError, ValueError):
    """A file is damaged or not understood."""


def class_of(status: int) -> type[Error]:
    """The exception for a `voisin_status`."""
    return {
        1: InvalidError,
        2: OutOfMemoryError,
        3: DeviceError,
        4: UnsupportedError,
        5: DeviceError,
        6: FileError,
        7: FormatError,
    }.get(status, Error)
