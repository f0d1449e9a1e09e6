"""The command line. Exit status: 0 done, 1 a check failed, 2 bad input, 3 a fault in solbound.

Help and completion import every module of this package, so these import the library only inside their commands.
"""

import atexit
import gc
import io
import sys
import traceback

from solbound.cli.ending import ending
from solbound.cli.streams import tell
from solbound.errors import InputError, TranslationFailed, ran_out_of_memory


def _spare_last_collection() -> None:
    """It takes a second. But another extension built with nanobind, as Triton's is, lists all that is left as leaks."""
    # Each copy of nanobind makes one such type. Ours is told to keep quiet.
    if sum(each.__name__ == "nb_meta" for each in type.__subclasses__(type)) <= 1:
        gc.freeze()


def main() -> None:
    # With a framework loaded, looking for cycles takes seconds and finds next to nothing.
    gc.set_threshold(500_000)
    atexit.register(_spare_last_collection)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name may have letters that the locale lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with ending():
            from solbound.cli.commands import make_app

            make_app(*sys.argv[1:2])(prog_name="solbound")
    except TranslationFailed as error:
        tell("failed", str(error))
        sys.exit(1)
    except Exception as error:
        if ran_out_of_memory(error):
            # Its frames hold what was built so far.
            traceback.clear_frames(error.__traceback__)
            cause = str(error).partition("\n")[0] or "MemoryError"
            tell("error", f"memory ran out ({cause}). Raise this process's limit, or make the workload smaller.")
            sys.exit(2)
        if isinstance(error, InputError):
            tell("error", str(error))
            sys.exit(2)
        tell("error", f"{type(error).__name__}: {error}. This is a fault in solbound; please report it.")
        sys.exit(3)
