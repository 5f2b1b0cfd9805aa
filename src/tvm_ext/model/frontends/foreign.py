"""Other libraries' failures, as our users should see them."""

import importlib
import re

from tvm_ext.errors import InstallError

_MAX_LENGTH = 240


def require(purpose: str, extra: str, *packages: str) -> None:
    """Import optional packages, or say which extra brings them."""
    for package in packages:
        try:
            importlib.import_module(package)
        except ImportError as error:
            raise InstallError(
                f"{purpose} needs the {package} package, which cannot be imported ({summary_of(error)}). "
                f"Run: pip install 'tvm-ext[{extra}]'"
            ) from None


def summary_of(error: BaseException) -> str:
    """The first line of an exception's message, short and safe to print."""
    lines = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).strip().splitlines() or [type(error).__name__]
    line = "".join(character for character in lines[0] if character.isprintable()).rstrip(". ")
    return line if len(line) <= _MAX_LENGTH else f"{line[:_MAX_LENGTH]}..."
