"""The database's tables. A released version never changes: later ones migrate it."""

from autotune.core.trial import WRONG

APPLICATION_ID = 0x6174756E  # "atun"
IS_WRONG = f"status IN {tuple(status.value for status in WRONG)}"
COSTS = ("compile_seconds", "framework_seconds", "search_seconds", "validation_seconds")

_VERSION_1 = (
    """CREATE TABLE devices (
        name TEXT PRIMARY KEY,
        description TEXT NOT NULL  -- JSON
    )""",
    """CREATE TABLE problems (
        id INTEGER PRIMARY KEY,
        device TEXT NOT NULL REFERENCES devices,
        op TEXT NOT NULL,
        shape TEXT NOT NULL,  -- 4096x4096x4096
        dtype TEXT NOT NULL,
        layout TEXT NOT NULL,
        batch INTEGER NOT NULL,
        epilogue TEXT NOT NULL,
        flops REAL NOT NULL,
        bytes REAL NOT NULL,
        definition TEXT NOT NULL,  -- A hash of a user's operation, as it was last run.
        UNIQUE (op, shape, dtype, layout, batch, epilogue, device)
    )""",
    """CREATE TABLE sources (
        source_hash TEXT PRIMARY KEY,
        source TEXT NOT NULL
    )""",
    """CREATE TABLE trials (
        id INTEGER PRIMARY KEY,
        problem INTEGER NOT NULL REFERENCES problems,
        variant_hash TEXT NOT NULL,  -- Of the next four columns.
        family TEXT NOT NULL,
        config TEXT NOT NULL,  -- JSON, keys sorted
        source_hash TEXT NOT NULL REFERENCES sources,
        plan TEXT NOT NULL,  -- JSON
        recipe TEXT NOT NULL,  -- JSON: the template and its constants
        definition TEXT NOT NULL,  -- The problem's, when this was verified.
        toolchain TEXT NOT NULL,
        status TEXT NOT NULL,
        message TEXT NOT NULL,
        time_us REAL,
        error REAL,
        registers INTEGER,
        measured_at TEXT NOT NULL,
        UNIQUE (problem, variant_hash)
    )""",
    """CREATE TABLE finalists (
        id INTEGER PRIMARY KEY AUTOINCREMENT,  -- Never reused, so it tells newer from older.
        problem INTEGER NOT NULL REFERENCES problems,
        trial INTEGER NOT NULL UNIQUE REFERENCES trials,
        time_us REAL NOT NULL,
        spread REAL NOT NULL,
        peer TEXT,
        peer_us REAL,
        warning TEXT NOT NULL,
        toolchain TEXT NOT NULL,
        measured_at TEXT NOT NULL
    )""",
    "CREATE INDEX finalists_by_problem ON finalists (problem)",
)
_VERSION_2 = (
    """CREATE TABLE signatures (  -- They let a program call a user's operation without its file.
        problem INTEGER PRIMARY KEY REFERENCES problems,
        signature TEXT NOT NULL  -- JSON: the dimensions' names, the tensors and coefficients
    )""",
    """CREATE TABLE energies (  -- From a problem's last finals for energy; others leave them be.
        trial INTEGER PRIMARY KEY REFERENCES trials,
        joules REAL NOT NULL,
        peer_joules REAL
    )""",
    f"CREATE INDEX wrong_trials ON trials (family, config) WHERE {IS_WRONG}",
)

_VERSION_3 = (
    """CREATE TABLE problems_3 (  -- SQLite cannot change a table's UNIQUE constraint.
        id INTEGER PRIMARY KEY,
        device TEXT NOT NULL REFERENCES devices,
        op TEXT NOT NULL,
        shape TEXT NOT NULL,
        dtype TEXT NOT NULL,
        layout TEXT NOT NULL,
        batch INTEGER NOT NULL,
        epilogue TEXT NOT NULL,
        flops REAL NOT NULL,
        bytes REAL NOT NULL,
        definition TEXT NOT NULL,
        timing TEXT NOT NULL,  -- A problem has a row for each way in which it has been timed.
        UNIQUE (op, shape, dtype, layout, batch, epilogue, device, timing)
    )""",
    "INSERT INTO problems_3 SELECT *, 'chained' FROM problems",
    "DROP TABLE problems",
    "ALTER TABLE problems_3 RENAME TO problems",
)
_VERSION_4 = (
    """CREATE TABLE costs (  -- What a trial took of the run's time. NULL was not measured.
        trial INTEGER PRIMARY KEY REFERENCES trials,
        compile_seconds REAL,
        framework_seconds REAL,
        search_seconds REAL,
        validation_seconds REAL
    )""",
)

VERSIONS = (_VERSION_1, _VERSION_2, _VERSION_3, _VERSION_4)
"""The statements that bring a file from one version to the next. A reader runs them on temporary
tables instead, so they write only to tables that they create."""
VERSION = len(VERSIONS)
