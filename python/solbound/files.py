"""Writing results to files."""

import os
import shutil
import tempfile
from pathlib import Path

from solbound.errors import InputError


def write_whole(path: Path, text: str) -> None:
    """The file gets all of the text, or stays as it was."""
    try:
        if path.exists() and not path.is_file():
            # A device or a pipe must not be replaced.
            path.write_text(text, encoding="utf-8")
            return
        final = Path(os.path.realpath(path))
        with tempfile.TemporaryDirectory(dir=final.parent, prefix=".solbound-") as folder:
            draft = Path(folder) / "draft"
            draft.write_text(text, encoding="utf-8")
            if final.exists():
                shutil.copymode(final, draft)
            draft.replace(final)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
