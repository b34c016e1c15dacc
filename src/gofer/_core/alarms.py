"""When a runner must look at a waiting session again.

An alarm is only a hint: the log says what is due, and appending to it is the claim. Alarms are
store records in a tree of ever shorter periods, so finding the due ones costs the same however
many lie ahead.
"""

from typing import NamedTuple

from gofer._core.store import Store

_PERIODS = (16 * 64**3, 16 * 64**2, 16 * 64, 16)  # in seconds: from 48 days down
_CLOCK_SKEW = 60.0


class Alarm(NamedTuple):
    time: float
    session: str


class Alarms:
    def __init__(self, store: Store, runner: str, kind: str = "alarms") -> None:
        self._store = store
        self._root = f"{kind}:{runner}"

    async def set(self, session: str, time: float) -> None:
        space, key = self._place(Alarm(time, session))
        await self._add(space, key)
        for _ in _PERIODS:  # from the leaf up, which `_prune` relies on
            space, _slash, key = space.rpartition("/")
            await self._add(space, key)

    async def remove(self, alarm: Alarm) -> None:
        await self._store.swap(*self._place(alarm), b"1", None)

    async def until(self, time: float) -> list[Alarm]:
        """The alarms up to that time, earliest first."""
        return sorted(await self._collect(self._root, 0, time))

    async def _collect(self, space: str, level: int, time: float) -> list[Alarm]:
        keys = await self._store.records(space)
        if level == len(_PERIODS):
            alarms = (Alarm(float(at), id) for at, _, id in (key.partition(" ") for key in keys))
            return [alarm for alarm in alarms if alarm.time <= time]
        found: list[Alarm] = []
        for key in keys:
            if int(key) <= time:
                below = await self._collect(f"{space}/{key}", level + 1, time)
                found += below
                if not below and int(key) + _PERIODS[level] + _CLOCK_SKEW < time:
                    await self._prune(space, key)
        return found

    async def _prune(self, space: str, key: str) -> None:
        await self._store.swap(space, key, b"1", None)
        if await self._store.records(f"{space}/{key}"):  # one was set in the meantime
            await self._add(space, key)

    async def _add(self, space: str, key: str) -> None:
        if await self._store.record(space, key) is None:
            await self._store.swap(space, key, None, b"1")

    def _place(self, alarm: Alarm) -> tuple[str, str]:
        starts = (str(int(alarm.time // period * period)) for period in _PERIODS)
        return "/".join([self._root, *starts]), f"{alarm.time!r} {alarm.session}"
