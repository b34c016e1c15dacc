"""`gofer chat`."""

import os
import re
from typing import Any

import click

from gofer._cli._questions import at_terminal
from gofer._cli._run_flags import agent_and_prompt, begin, launch_options, session_options
from gofer._cli._terminal_runner import driving
from gofer._cli.common import store_option, trust_option
from gofer._project.folders import agent_folders
from gofer._util.hints import missing_extra, nearest
from gofer.errors import UsageError


@click.command()
@click.argument("words", nargs=-1, metavar="[AGENT] [MESSAGE]")
@launch_options
@session_options
@trust_option
@store_option
def chat(
    words: tuple[str, ...], id: str | None, latest: bool, store: str | None, **flags: Any
) -> None:
    """Talk with an agent in the terminal."""
    try:
        from gofer._cli._chat_loop import ChatLoop
    except ImportError:
        raise UsageError(missing_extra("chat", "gofer chat")) from None
    if not at_terminal():
        raise UsageError(
            'gofer chat needs a terminal. In a script, use: gofer run --session ID "..."'
        )
    with driving(flags["trust"], store) as driver:
        agent, message = agent_and_prompt(words, "chat")
        if not agent and _is_meant_as_agent(message):
            agent, message = message, ""
        ChatLoop(driver, *driver.wait(begin(driver.store, id, latest, agent, **flags))).talk(
            message
        )


def _is_meant_as_agent(word: str) -> bool:
    """A folder's path, or a misspelt name, which must not go to a model as a message."""
    if len(word.split()) != 1:
        return False
    is_folder = (word == "." or "/" in word) and os.path.isdir(os.path.expanduser(word))
    if is_folder or re.fullmatch(r"\w+(?:[-_]\w+)+", word):
        return True
    names = agent_folders()
    return f"the-{word}" in names or nearest(word, names, 0.8) is not None
