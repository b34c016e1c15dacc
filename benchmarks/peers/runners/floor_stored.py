"""The floor's loop with the least that makes it durable: a row for each step, in SQLite.

As in gofer, a tool's start is synced to disk on a thread before the tool runs. There is no lease,
no listing and no way to resume.
"""

import asyncio
import os
import sqlite3
import tempfile

import msgspec
from runners import floor
from workloads import PROMPT, main

FOLDER = tempfile.TemporaryDirectory()
PATH = f"{FOLDER.name}/sessions.db"
DATABASE = sqlite3.connect(PATH, isolation_level=None)
DATABASE.executescript(
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; CREATE TABLE steps (step BLOB);"
)
LOG = os.open(f"{PATH}-wal", os.O_RDWR)
sync = getattr(os, "fdatasync", os.fsync)


def save(step: object) -> None:
    DATABASE.execute("INSERT INTO steps VALUES (?)", (msgspec.json.encode(step),))


async def save_and_sync(step: object) -> None:
    save(step)
    await asyncio.get_running_loop().run_in_executor(None, sync, LOG)


async def close() -> None:
    await floor.http().close()
    DATABASE.close()
    os.close(LOG)


class Subject(floor.Subject):
    async def run(self) -> str:
        messages = [floor.Message("user", PROMPT)]
        await save_and_sync(messages[0])
        while True:
            body = msgspec.json.encode({**self.fixed, "messages": messages})
            async with floor.http().post(self.url, data=body) as response:
                message = floor.decode_reply(await response.read()).choices[0].message
            assert message is not None
            save(message)
            if not message.tool_calls:
                return message.content or ""
            messages.append(message)
            for call in message.tool_calls:
                operands = floor.decode_operands(call.function.arguments)
                await save_and_sync(call)
                result = await self.tools[call.function.name](operands.a, operands.b)
                messages.append(floor.Message("tool", str(result), tool_call_id=call.id))
                save(messages[-1])


if __name__ == "__main__":
    main(Subject, close=close, stored=FOLDER.name)
