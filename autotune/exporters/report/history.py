"""The trials as the search saw them: in order, and with the times that it measured."""

import pandas as pd

from autotune.store.database import Database


def search_history(database: Database, trials: pd.DataFrame) -> pd.DataFrame:
    """Those of `trials` that the database holds, oldest first, without the finals' times."""
    ops = sorted(set(trials["op"]))
    # A trial that is measured again keeps its id, so the id only breaks ties.
    columns, rows = database.select(
        f"""SELECT t.id AS trial_id, time_us FROM problems p JOIN trials t ON t.problem = p.id
            WHERE op IN ({", ".join("?" * len(ops))}) ORDER BY measured_at, t.id""",
        ops,
    )
    history = pd.DataFrame(rows, columns=columns).astype(trials.dtypes[columns])
    return history.merge(trials.drop(columns="time_us"), on="trial_id")
