"""What the tools for reminders and jobs need to know of the conversation that calls them."""

from gofer import Context, GoferError, Run
from gofer._config.time_phrases import reminder_settings
from gofer.channels._preferences import Preferences


def run_of(context: Context) -> Run:
    if context.run is None:
        raise GoferError("This tool keeps its data in a session's store. Give it to an agent.")
    return context.run


async def timezone_of(context: Context) -> str | None:
    """The chat's time zone, or else that of the settings. None is the machine's."""
    preferences = Preferences.of(run_of(context))
    return await preferences.timezone() if preferences else reminder_settings().timezone
