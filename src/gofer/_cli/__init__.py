"""The `gofer` command. A subcommand's module is imported only when it is run."""

import os
import sys
from importlib import import_module
from typing import Any

import click

from gofer._secrets import mask
from gofer._util.terminal import plain
from gofer.errors import GoferError, SessionNotFound, UsageError

# name: (module that defines a click command of that name, summary)
_COMMANDS = {
    "run": ("run", "Give an agent one task."),
    "chat": ("chat", "Talk with an agent in the terminal."),
    "resume": ("resume", "Go on with a session."),
    "approve": ("resume", "Approve a pending call and go on."),
    "reject": ("resume", "Reject a pending call and go on."),
    "answer": ("resume", "Answer a tool's question and go on."),
    "signal": ("resume", "Send a signal to a workflow and go on."),
    "undo": ("undo", "Take back the last turn and its changes to files."),
    "list": ("agents", "List the agents."),
    "new": ("agents", "Make an agent folder."),
    "trust": ("trust", "Let this folder's code and settings run."),
    "sessions": ("sessions", "List, show, fork, rewind, export, delete or prune sessions."),
    "usage": ("usage", "Show tokens and cost by user, agent, model or day."),
    "tool": ("tool", "List tools, or call one without a model."),
    "skill": ("skill", "Make, install, check, list, show or search skills."),
    "memory": ("memory", "List or delete what agents remember."),
    "schedule": ("schedule", "List schedules, or run one now."),
    "eval": ("eval", "Run a file of cases against an agent."),
    "auth": ("auth", "Log in to providers and services."),
    "doctor": ("doctor", "Check the set-up and say how to mend it."),
    "serve": ("serve", "Run the web page, the HTTP API, channels and schedules."),
    "acp": ("acp", "Serve an agent to an editor (Agent Client Protocol)."),
    "worker": ("worker", "Run sessions for a Temporal cluster."),
}


class _Gofer(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            from gofer._util.hints import did_you_mean

            raise UsageError(f'Unknown command "{cmd_name}". {did_you_mean(cmd_name, _COMMANDS)}')
        module = import_module(f"gofer._cli.{_COMMANDS[cmd_name][0]}")
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except GoferError as error:
            click.echo(f"gofer: {plain(str(error))}", err=True)
            sys.exit(2 if isinstance(error, UsageError | SessionNotFound) else 1)
        except BrokenPipeError:
            raise
        except OSError as error:
            # If it was standard output that failed, Python's last flush would fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            click.echo(f"gofer: {plain(mask(str(error)))}", err=True)
            sys.exit(1)
        except KeyboardInterrupt:
            sys.exit(130)


@click.group(cls=_Gofer, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="gofer")
def main() -> None:
    """Run LLM agents. An agent is a folder; a session is a log that survives anything."""
