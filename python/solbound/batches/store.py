"""The results of a batch, in an SQLite file. A result is stored whole or not at all."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from solbound.batches.guard import Limits
from solbound.batches.inputs import Inputs
from solbound.batches.job import Finished
from solbound.batches.outcomes import Cause, Failure, Outcome, outcome_kind, read_outcome
from solbound.errors import InputError

_APPLICATION_ID = int.from_bytes(b"solb")
_VERSION = 1
_CREATE = f"""
    BEGIN;
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {_VERSION};
    CREATE TABLE results (key TEXT PRIMARY KEY, kind TEXT, cause TEXT, limits TEXT, inputs TEXT, json TEXT);
    COMMIT;
"""
_FOREIGN = "{} is not a results file of solbound, so it is left as it is; name a new file"
_PROBLEMS = {
    "SQLITE_NOTADB": _FOREIGN,
    "SQLITE_BUSY": "{} is in use by another run; wait for that to end, or name another file",
    "SQLITE_CORRUPT": "{} is damaged, as by a copy that was cut off; copy it again, or name a new file",
}


class Entry(NamedTuple):
    """What decides whether a stored result still holds."""

    cause: Cause | None
    limits: Limits
    inputs: Inputs


def database_files(path: Path) -> list[Path]:
    """The file, and those that SQLite keeps beside it."""
    return [Path(f"{path}{ending}") for ending in ("", "-wal", "-shm", "-journal")]


class Store:
    """One run holds it until `close`. Without a path it is a temporary file that vanishes with the process."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        if path and path.exists() and not path.is_file():
            raise InputError(f"cannot keep results in {path}: name a file")
        with self._explained():
            name = path.absolute() if path else ""
            self._database = sqlite3.connect(name, timeout=1, isolation_level=None, check_same_thread=False)
            try:
                self._claim()
            except BaseException:
                self.close()
                raise

    def _claim(self) -> None:
        execute = self._database.execute
        # The lock then lasts, and needs no shared memory, which network file systems lack.
        execute("PRAGMA locking_mode = EXCLUSIVE")
        (application,), (version,) = (
            execute(f"PRAGMA {each}").fetchone() for each in ("application_id", "user_version")
        )
        if self.path is None or self.path.stat().st_size == 0:
            self._database.executescript(_CREATE)
        elif application != _APPLICATION_ID:
            raise InputError(_FOREIGN.format(self.path))
        elif version != _VERSION:
            raise InputError(
                f"{self.path} has version {version} of the results format, and this solbound reads {_VERSION}; "
                "use the solbound that wrote it, or name a new file"
            )
        # A killed process loses nothing. A power cut may lose the last results, and leaves the rest whole.
        execute("PRAGMA journal_mode = WAL")
        execute("PRAGMA synchronous = NORMAL")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if problem := _PROBLEMS.get(getattr(error, "sqlite_errorname", "")):
                raise InputError(problem.format(self.path)) from error
            raise InputError(
                f"cannot keep results in {self.path or 'a temporary file'}: {error}; check the folder and its free "
                f"space, then run this again{'. What was stored stays' if self.path else ' with --results FILE'}"
            ) from error

    def put(self, key: str, finished: Finished, limits: Limits) -> None:
        outcome = finished.outcome
        cause = outcome.cause if isinstance(outcome, Failure) else None
        row = (key, outcome_kind(outcome), cause, *(json.dumps(asdict(each)) for each in (limits, finished.inputs)))
        with self._explained():
            self._database.execute("REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?)", (*row, outcome.to_json()))

    def entry(self, key: str) -> Entry | None:
        with self._explained():
            row = self._database.execute("SELECT cause, limits, inputs FROM results WHERE key = ?", (key,)).fetchone()
        return Entry(row[0], Limits(**json.loads(row[1])), Inputs(**json.loads(row[2]))) if row else None

    def outcome(self, key: str) -> Outcome:
        with self._explained():
            row = self._database.execute("SELECT kind, json FROM results WHERE key = ?", (key,)).fetchone()
        return read_outcome(*row)

    def copy_to(self, path: Path) -> None:
        """Into a file that is new or empty."""
        with self._explained(), closing(sqlite3.connect(path)) as copy:
            self._database.backup(copy)

    def close(self) -> None:
        self._database.close()
