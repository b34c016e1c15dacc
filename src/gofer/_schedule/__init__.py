"""Jobs and reminders. Loading an agent imports `phrases`, so the rest is imported late."""

from typing import TYPE_CHECKING

__all__ = ["Scheduler"]

if TYPE_CHECKING:
    from gofer._schedule.scheduler import Scheduler
else:

    def __getattr__(name):
        if name != "Scheduler":
            raise AttributeError(name)
        from gofer._schedule.scheduler import Scheduler

        return Scheduler
