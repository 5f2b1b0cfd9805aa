"""The exceptions that users see. Each message names the object, the cause and a remedy."""


class Error(Exception):
    """Base of everything that tvm_ext refuses or reports."""


class InstallError(Error):
    """A dependency is missing or has an unsupported version."""


class InputError(Error):
    """A file, array or argument cannot be used."""


class ConfigError(InputError):
    """A hardware description is unreadable or impossible."""


class EncodingError(Error):
    """A value does not fit the instruction set."""


class CompileError(Error):
    """A function or model cannot be lowered to the chosen hardware."""


class DeviceError(Error):
    """A device could not be opened, ran out of memory, or failed to finish a launch."""
