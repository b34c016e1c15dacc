"""SQL from a question. A validator has the database check it, and sends the model back."""

import sqlite3
from dataclasses import dataclass

from gofer import Agent, Context, Retry

SCHEMA = "CREATE TABLE orders (id INTEGER, cents INTEGER, day TEXT)"


@dataclass
class Query:
    sql: str


@dataclass
class Refusal:
    why: str


def explain(output: Query | Refusal, context: Context[sqlite3.Connection]) -> None:
    if isinstance(output, Query):
        try:
            context.deps.execute(f"EXPLAIN {output.sql}")
        except sqlite3.Error as error:
            raise Retry(f"SQLite refuses this: {error}") from None


agent = Agent(
    instructions=f"Write SQL for: {SCHEMA}", output=Query | Refusal, hooks={"check_output": explain}
)
db = sqlite3.connect(":memory:")
db.execute(SCHEMA)
print(agent.run_sync("What did we sell in total?", deps=db, inline_tools=True).output)
