"""The run database's tables, in SQLite or PostgreSQL."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from pathlib import Path

import sqlalchemy as sql

from regsure.errors import InputError
from regsure.selection.runs import Attempt, Run

SCHEMA_VERSION = 1
_CREATION_LOCK = 0x52656753  # Any number that other programs are unlikely to lock.

_tables = sql.MetaData()
_schema = sql.Table("regsure_schema", _tables, sql.Column("version", sql.Integer, primary_key=True))
_runs = sql.Table(
    "regsure_runs",
    _tables,
    sql.Column("id", sql.String(32), primary_key=True),
    sql.Column("created", sql.DateTime, nullable=False),
    sql.Column("dimension", sql.Integer),
    *(sql.Column(name, sql.Text) for name in ("fixed_modality", "moving_modality", "model", "effort")),
    *(sql.Column(name, sql.Text) for name in ("strategy", "verdict")),
    *(sql.Column(name, sql.Double) for name in ("error_mm", "tolerance_mm", "seconds")),
    *(sql.Column(name, sql.JSON) for name in ("features", "metrics_used", "versions")),
)
_candidates = sql.Table(
    "regsure_candidates",
    _tables,
    sql.Column("run_id", sql.ForeignKey(_runs.c.id), primary_key=True),
    sql.Column("position", sql.Integer, primary_key=True),
    sql.Column("strategy", sql.Text),
    sql.Column("rank", sql.Integer),
    sql.Column("seconds", sql.Double),
    sql.Column("overlap", sql.Double),
    sql.Column("scores", sql.JSON),
    sql.Column("note", sql.Text),
)


@cache
def _engine(url: sql.URL) -> sql.Engine:
    waits = {"timeout": 30} if url.get_backend_name() == "sqlite" else {"connect_timeout": 5}
    # No connection stays open, so a thousand workers do not hold a thousand of a server's slots.
    return sql.create_engine(url, connect_args=waits, poolclass=sql.NullPool)


def _url(location: str) -> sql.URL:
    if "://" not in location:
        return sql.URL.create("sqlite", database=location)
    try:
        url = sql.make_url(location)
    except (sql.exc.ArgumentError, ValueError):
        raise InputError("The run database's URL is malformed. Write postgresql://USER@HOST/NAME.") from None
    if url.get_backend_name() not in ("postgres", "postgresql", "sqlite"):
        raise InputError(
            "The run database is an SQLite file or a PostgreSQL server. Write postgresql://USER@HOST/NAME."
        )
    return url.set(drivername="postgresql+psycopg") if url.drivername in ("postgres", "postgresql") else url


@contextmanager
def _transaction(location: str) -> Iterator[sql.Connection]:
    url = _url(location)
    try:
        with _engine(url).begin() as connection:
            yield connection
    except ModuleNotFoundError as error:
        raise InputError(f"The run database needs the package {error.name}. Install regsure[postgresql].") from error
    except sql.exc.SQLAlchemyError as error:
        shown = url.set(query={}) if "://" in location else location  # A URL prints without its password.
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        raise InputError(
            f"Cannot use the run database {shown}: {cause}. Check its address, rights and disk."
        ) from error


def _has_tables(connection: sql.Connection) -> bool:
    if not sql.inspect(connection).has_table(_schema.name):
        return False
    if (connection.scalar(sql.select(sql.func.max(_schema.c.version))) or 0) > SCHEMA_VERSION:
        raise InputError("The run database was written by a newer RegSure. Update RegSure, or use another database.")
    return True


def insert_runs(location: str, runs: Sequence[Run]) -> None:
    """Add runs in one transaction. Writers take turns, so two first writers do not both create the tables."""
    if "://" not in location:
        Path(location).parent.mkdir(parents=True, exist_ok=True)
    rows = [asdict(run) for run in runs]
    attempts = [
        attempt | {"run_id": row["id"], "position": position}
        for row in rows
        for position, attempt in enumerate(row.pop("candidates"))
    ]
    with _transaction(location) as connection:
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_CREATION_LOCK)))
        if not _has_tables(connection):
            _tables.create_all(connection)
            connection.execute(_schema.insert().values(version=SCHEMA_VERSION))
        connection.execute(_runs.insert(), rows)
        if attempts:
            connection.execute(_candidates.insert(), attempts)


def select_runs(location: str) -> list[Run]:
    with _transaction(location) as connection:
        if not _has_tables(connection):
            return []
        rows = connection.execute(_runs.select().order_by(_runs.c.created)).mappings().all()
        attempts = defaultdict(list)
        for run_id, _, *values in connection.execute(_candidates.select().order_by(_candidates.c.position)):
            attempts[run_id].append(Attempt(*values))
    return [Run(**row, candidates=attempts[row["id"]]) for row in rows]
