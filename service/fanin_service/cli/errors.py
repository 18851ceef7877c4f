"""Any exception, as one line and an exit status."""

import typer

from fanin.errors import FaninError, PermissionDenied, Unauthenticated
from fanin_kernels.errors import KernelUnavailable
from fanin_service.cli.options import with_flags
from fanin_service.cli.output import printable


def explain(error: BaseException) -> tuple[str, int]:
    if isinstance(error, typer.TyperException):
        command = context.command_path if (context := getattr(error, "ctx", None)) else "fanin"
        return printable(f"{error.format_message().rstrip('.')} (see `{command} --help`)"), error.exit_code
    return printable(_message(error)), 1


def _message(error: BaseException) -> str:
    line = str(error).strip().partition("\n")[0]
    match error:
        case Unauthenticated() | PermissionDenied() if "read-only replica" not in line:
            return f"{line}; this command takes its key from FANIN_API_KEY"
        case FaninError() | KernelUnavailable():
            return with_flags(line)
        case MemoryError():
            return line or "out of memory"
        case OSError():
            return f"{error.filename}: {error.strerror}" if error.filename else error.strerror or line
    return f"unexpected {type(error).__name__}: {line[:300]}; set FANIN_TRACEBACK=1 to see where"
