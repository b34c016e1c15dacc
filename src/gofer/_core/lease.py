"""Names the holders of leases so that a dead one on this machine is recognised at once."""

import asyncio
import contextlib
import os
from functools import cache

from gofer._core.store import Store
from gofer.errors import StoreError


async def take(store: Store, session: str) -> str | None:
    """The session's lease, unless a living process holds it."""
    me = os.urandom(8).hex()
    if store.shared:
        me = f"{_process(os.getpid())}:{me}"
    try:
        holder = await store.acquire(session, me)
        if holder != me and _is_dead(holder):
            holder = await store.acquire(session, me, replace=holder)
    except asyncio.CancelledError:  # the store may have granted it all the same
        await give_up(store, session, me)
        raise
    return me if holder == me else None


async def give_up(store: Store, session: str, holder: str) -> None:
    with contextlib.suppress(StoreError):  # then it runs out by itself
        await store.release(session, holder)


def _is_dead(holder: str) -> bool:
    try:
        machine, pid, born, _ = holder.split(":")
        if not machine or machine != _machine():
            return False
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except (ValueError, PermissionError):
        return False
    return _birth(int(pid)) not in (born, "")


@cache
def _process(pid: int) -> str:
    return f"{_machine()}:{pid}:{_birth(pid)}"


@cache
def _machine() -> str:
    """Equal only where process ids mean the same: one boot, one namespace."""
    if os.name != "posix":  # on Windows, signal 0 is no mere question
        return ""
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return f"{file.read().strip()}-{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return os.uname().nodename.replace(":", "")


def _birth(pid: int) -> str:
    """When a process started, since its id may be used again; empty where that is unknown."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        fields = file.read().rpartition(b")")[2].split()
        return "zombie" if fields[0] in (b"Z", b"X") else fields[19].decode()
    return ""
