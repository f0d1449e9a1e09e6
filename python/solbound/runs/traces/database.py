"""A profiler's SQLite database, opened read-only and within limits."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from solbound.errors import InputError

_MOST_VALUE_BYTES = 16 << 20


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        # Not views or virtual tables, whose rows can be computed without end.
        stored = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
        self.tables: set[str] = {name for (name,) in connection.execute(stored)}

    def columns(self, table: str) -> set[str]:
        return {row[1] for row in self._connection.execute(f"PRAGMA table_info({_quoted(table)})")}

    def rows(self, table: str, columns: str) -> Iterator[Any]:
        """None for a column that is missing, and no rows for a table that is.

        A column holds integers, or text if its name ends in `$`. One that ends in `!` must have an integer in each row.
        """
        if table not in self.tables:
            return iter(())
        present, chosen = self.columns(table), []
        for marked in columns.split():
            name = marked.rstrip("$!")
            chosen.append(_quoted(name) if name in present else "NULL")
            # SQLite lets any column hold any type.
            allowed = {"$": "'text', 'null'", "!": "'integer'"}.get(marked[-1], "'integer', 'null'")
            query = f"SELECT 1 FROM {_quoted(table)} WHERE typeof({chosen[-1]}) NOT IN ({allowed}) LIMIT 1"
            if (name in present or marked.endswith("!")) and self._connection.execute(query).fetchone():
                raise sqlite3.DataError(f"{table}.{name} has a value of the wrong type")
        return self._connection.execute(f"SELECT {', '.join(chosen)} FROM {_quoted(table)}")


@contextmanager
def opened(path: Path) -> Iterator[Database]:
    """What goes wrong while it is read becomes an `InputError`."""
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MOST_VALUE_BYTES)
            connection.text_factory = lambda data: data.decode(errors="replace")
            yield Database(connection)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is damaged in its list of tables; export or copy it again") from error
    except sqlite3.OperationalError as error:
        raise InputError(f"cannot read {path}: {error}") from error
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_TOOBIG:
            raise InputError(f"{path} has a value longer than the limit of {_MOST_VALUE_BYTES >> 20} MiB") from error
        raise InputError(f"{path} is cut off or damaged ({error}); export or copy it again") from error
