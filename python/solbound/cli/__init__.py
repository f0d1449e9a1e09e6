"""The command line. Exit status: 0 done, 1 a check failed, 2 bad input, 3 a fault in solbound.

Help and completion import every module of this package, so these import the library only inside their commands.
"""

import atexit
import gc
import io
import sys

from solbound.cli.ending import ending
from solbound.cli.streams import tell
from solbound.errors import InputError, TranslationFailed


def main() -> None:
    # With a framework loaded, looking for cycles takes seconds and finds next to nothing.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name may have letters that the locale lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with ending():
            from solbound.cli.commands import app

            app(prog_name="solbound")
    except TranslationFailed as error:
        tell("failed", str(error))
        sys.exit(1)
    except InputError as error:
        tell("error", str(error))
        sys.exit(2)
    except Exception as error:
        tell("error", f"{type(error).__name__}: {error}. This is a fault in solbound; please report it.")
        sys.exit(3)
