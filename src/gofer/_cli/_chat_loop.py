"""A conversation in the terminal: messages, slash commands and `!` commands, one after another."""

import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from gofer import Event, Extension, Media, Run, Session, ToolResult, ToolUse, Usage, mcp
from gofer._cli import _chat_workspace, _remembered_answers
from gofer._cli._chat_prompt import make_prompt
from gofer._cli._chat_typing import Typing
from gofer._cli._chat_view import ChatView, coloured_diff
from gofer._cli._questions import confirm, person
from gofer._cli._run_flags import RunFlags, model_name, open_session, record, revoke
from gofer._cli._terminal_runner import TerminalRunner
from gofer._cli._trace import dollars
from gofer._config.prices import cost_of
from gofer._core.extension import NextTool
from gofer._core.state import NO_MODEL, without_rewound
from gofer._util.hints import did_you_mean
from gofer._util.terminal import plain
from gofer._util.threads import in_thread, spawn
from gofer.errors import GoferError, UsageError
from gofer.events import ModelReplied, RunEnded, Spent
from gofer.extensions._approvals import mode_of
from gofer.extensions._grants import grants_in
from gofer.messages import Input
from gofer.skills import Skills
from gofer.skills._extension import slash_commands
from gofer.skills._tools import as_message

_COMMANDS = {
    "/new": "Begin a new session.",
    "/status": "Show the session, model, mode, tokens and cost.",
    "/model": "NAME: use another model from here on.",
    "/mode": "MODE: use another approval mode from here on.",
    "/add-dir": "FOLDER: let the tools work there too.",
    "/attach": "FILE: send an image or a PDF with the next message.",
    "/diff": "Show the changes that are not committed.",
    "/compact": "Shorten the history now.",
    "/resume": "Go on after Esc, a timer, a limit or a failure.",
    "/undo": "Take back the last turn and its changes to files.",
    "/forget": "Drop what is always allowed, in this session and for this project.",
    "/help": "Show this list.",
    "/exit": "Leave; so does Ctrl-D.",
}
_KEYS = (
    "Enter sends. Alt-Enter, Ctrl-J or a final \\ adds a line. Esc stops a turn.\n"
    "@FILE attaches a file, and !COMMAND runs one of your own."
)
_COMMAND = re.compile(r"/\w[\w:.-]*")


class ChatLoop:
    """Reads lines until the person leaves."""

    def __init__(self, driver: TerminalRunner, launch: RunFlags, session: Session[Any]) -> None:
        self._driver = driver
        self._console = Console(file=sys.stdout, highlight=False)
        self._steering = _Steering(self)
        self._typing = Typing(on_enter=self._steering.send_if_idle)
        self._diffs = _chat_workspace.Diffs()
        self._attached: list[str | Media] = []  # goes with the next message
        self._prompts: dict[str, mcp.Prompt] | None = None
        self._interrupted_id: str | None = None  # the session whose last turn was stopped here
        self._use(launch, session)

    def talk(self, first_message: str) -> None:
        self._note(f"{self._heading()}\n{_KEYS} /help lists commands.")
        if events := self._driver.wait(self._session.events()):
            self._console.print()
            self._view().replay(without_rewound(events))
        prompt = make_prompt(self._all_commands)
        is_due = self._driver.wait(self._session.status()) in ("waiting", "running")
        line = first_message.strip() or ("/resume" if is_due else "")
        if first_message.strip():
            self._view().said(line)
        while line not in ("/exit", "/quit"):
            went_well = self._try(line)
            self._console.print()
            if went_well and self._typing.entered:
                self._view().said(line := self._typing.entered.pop(0))
                continue
            try:
                line = prompt.prompt(default=self._typing.take_all()).strip()
            except KeyboardInterrupt:
                line = ""
            except EOFError:
                break
        if self._driver.wait(self._session.events()):
            id = shlex.quote(self._session.id)
            self._note(f"To go on: gofer chat {self._driver.flags}-s {id}")

    def _try(self, line: str) -> bool:
        """False if the person should look before anything that they have queued is sent."""
        try:
            self._handle(line)
            return self._driver.wait(self._session.status()) in ("new", "done")
        except KeyboardInterrupt:
            self._interrupted_id = self._session.id
            self._note("[stop] Interrupted. Write on, or /resume.", "yellow")
        except (GoferError, OSError) as error:
            self._note(f"gofer: {error}", "red")
        return False

    def _handle(self, line: str) -> None:
        word, rest = [*line.split(maxsplit=1), "", ""][:2]
        if line.startswith("!") and (command := line[1:].strip()):
            self._attached.append(_chat_workspace.run_command(command, self._workspace, self._show))
        elif _COMMAND.fullmatch(word):
            self._command(word.lower(), rest)
        elif line:
            parts = self._message(line)
            self._turn(parts if parts[1:] else line)

    def _command(self, name: str, rest: str) -> None:
        path = os.path.expanduser(rest.strip("'\""))
        match name:
            case "/new":
                self._attached = []
                self._reopen(self._launch, None)
            case "/model" if rest:
                self._reopen(self._launch.under(model=rest), self._session.id)
            case "/mode" if rest:
                launch = self._launch.under(mode=mode_of(rest))
                self._driver.wait(revoke(self._session, "mode="))
                self._reopen(launch, self._session.id)
            case "/status" | "/model" | "/mode":
                self._note(self._status())
            case "/add-dir":
                if not os.path.isdir(path):
                    raise UsageError(f'"{rest}" is no folder. Write: /add-dir FOLDER')
                launch = self._launch.under(add_dirs=[os.path.realpath(path)])
                self._reopen(launch, self._session.id)
            case "/attach":
                self._attached.append(Media.from_file(path))
                self._note(f"{rest} goes with your next message.")
            case "/diff":
                self._show_changes()
            case "/compact":
                self._compact()
            case "/resume":
                self._turn(None)
            case "/undo":
                from gofer.tools._undo import undo

                self._note(self._driver.wait(undo(self._session)).text)
            case "/forget":
                _remembered_answers.forget()
                self._driver.wait(revoke(self._session))
                self._reopen(self._launch, self._session.id)
            case "/help":
                self._load_prompts()
                rows = (f"{k:9} {v[:80]}" for k, v in self._all_commands().items())
                self._note("\n".join([*rows, _KEYS]))
            case _:
                self._turn(self._template(name, rest))

    def _template(self, name: str, arguments: str) -> Input:
        """The message of a command that is not built in."""
        if skill := self._skills.get(name):
            command, text = as_message(skill, arguments).split("\n\n", 1)
            return [*self._message(command), f"\n\n{text}"]
        if prompt := self._load_prompts().get(name):
            return self._driver.wait(prompt.render(arguments))
        raise UsageError(f"Unknown command {name}. {did_you_mean(name, self._all_commands())}")

    def _all_commands(self) -> dict[str, str]:
        added = {name: skill.description for name, skill in self._skills.items()}
        for name, prompt in (self._prompts or {}).items():
            added.setdefault(name, f"{prompt.usage}: {prompt.description}".strip(": "))
        return _COMMANDS | {k: " ".join(v.split()) for k, v in added.items() if k not in _COMMANDS}

    def _load_prompts(self) -> dict[str, mcp.Prompt]:
        """Not at the start, which would then wait for every MCP server."""
        if self._prompts is None:
            found = self._driver.wait(mcp.prompts(self._session.agent))
            self._prompts = {f"/{prompt.name.lower()}": prompt for prompt in found}
        return self._prompts

    def _message(self, line: str) -> list[str | Media]:
        files = _chat_workspace.mentioned_files(line, self._workspace, self._note)
        attached, self._attached = self._attached, []
        return [line, *files, *attached]

    def _turn(self, prompt: Input | None) -> None:
        session = self._session
        if prompt is not None and self._interrupted_id == session.id:
            self._cancel_stopped_workflow()
        self._interrupted_id = None
        self._driver.wait(record(session, self._launch))
        while True:
            result = self._driver.work(session, prompt, self._view(), asks=True)
            at_turn_limit = result.status == "limit" and "max_turns" in result.reason
            if not at_turn_limit or not confirm("Go on?", usual=True):
                break
            prompt = None
        self._load_prompts()  # for Tab; the servers are running by now
        if result.pending:
            self._note("Left for later: /resume asks again, and a new message declines it.")
        if result.status == "waiting":
            self._driver.explain_waits(result, "/resume")

    def _cancel_stopped_workflow(self) -> None:
        """It would go on ahead of the new message, which is meant to take its place."""
        session = self._session
        if session.agent._given_workflow and self._driver.wait(session.status()) == "running":
            self._driver.wait(session.cancel())
            self._note("The workflow that you stopped is now cancelled.")

    async def send_queued(self) -> None:
        """Send the messages typed meanwhile. A command waits for the end of the turn."""
        entered = self._typing.entered
        while entered and not entered[0].startswith(("/", "!")):
            self._typing.sent.append(line := entered.pop(0))
            await self._session.send(await in_thread(self._message, line), by=person())

    def _use(self, launch: RunFlags, session: Session[Any]) -> None:
        self._launch, self._session = launch, session
        self._workspace = Path(session.agent.workspace or ".").expanduser().resolve()
        self._skills = slash_commands(Skills(*session.agent.skills))
        self._prompts = None
        session.register_tools(self._diffs, self._steering)

    def _reopen(self, launch: RunFlags, id: str | None) -> None:
        agent = launch.load()
        model_name(agent)  # a wrong name must leave everything as it was
        self._use(launch, open_session(launch, agent, self._driver.store, id))
        self._note(self._heading())

    def _compact(self) -> None:
        with self._console.status("Shortening the history"):
            has_begun = self._driver.wait(self._session.status()) != "new"
            shortened = has_begun and self._driver.wait(self._session.compact())
        self._note("The history was shortened." if shortened else "There is nothing to shorten.")

    def _show_changes(self) -> None:
        diff = _chat_workspace.uncommitted_changes(self._workspace)
        if diff is None:
            self._note("This is no git repository, so here is what write and edit have changed.")
            diff = "\n".join(self._diffs.all)
        self._console.print(coloured_diff(diff) if diff else Text("No changes.", "dim"))

    def _heading(self) -> str:
        agent = self._session.agent
        granted = (rule for rule in self._granted() if rule.startswith("mode="))
        mode = next(granted, mode_of(agent.approval)).removeprefix("mode=")
        model = "" if (name := model_name(agent)) == NO_MODEL else f" on {name}"
        return f"{agent.name}{model}, {mode}, session {self._session.id}"

    def _granted(self) -> list[str]:
        return [grant.rule for grant in grants_in(self._driver.wait(self._session.events()))]

    def _status(self) -> str:
        events = self._driver.wait(self._session.events())
        charges = [event for event in events if isinstance(event, ModelReplied | Spent)]
        usage = sum((charge.usage for charge in charges), Usage())
        read = f"{usage.input_tokens:,} tokens in ({usage.cached_tokens:,} cached)"
        lines = [f"{read}, {usage.output_tokens:,} out, {dollars(cost_of(charges))}"]
        lines += [f"Added folder: {folder}" for folder in self._launch.add_dirs]
        lines += [f"Allowed in this session: {rule}" for rule in self._granted()]
        lines += [f"Remembered for this project: {grant}" for grant in _remembered_answers.grants()]
        return "\n".join([self._heading(), *lines])

    def _view(self) -> ChatView:
        typed = self._session.agent.output is not None
        return ChatView(self._session.id, typed, self._console, self._typing)

    def _note(self, text: str, style: str = "dim") -> None:
        self._console.print(Text(plain(text), style))

    def _show(self, text: str) -> None:
        self._note(text, "")


class _Steering(Extension):
    """Hands over what was typed when a reply's last call ends, so that it declines no question."""

    def __init__(self, chat: ChatLoop) -> None:
        self._chat = chat
        self._run: Run | None = None

    async def start(self, run: Run) -> None:
        self._run = run

    async def finish(self, run: Run) -> None:
        self._run = None

    def on_event(self, run: Run, event: Event) -> None:
        if isinstance(event, RunEnded) and event.background:
            self.send_if_idle()

    def send_if_idle(self) -> None:
        """While only background calls run, the conversation goes on."""
        if self._run and self._run.state.open.background and not self._run.state.unfinished:
            spawn(self._chat.send_queued())

    async def around_tool(self, run: Run, use: ToolUse, proceed: NextTool) -> ToolResult:
        result = await proceed(use)
        if run.state.in_workflow:  # it takes one message at a time
            return result
        calls = run.state.calls
        is_last = all(call.ended or call.background for id, call in calls.items() if id != use.id)
        only_reading = all(call.started and not call.questions for call in calls.values())
        goes_on = result.outcome not in ("waiting", "cancelled")
        if use.id in calls and goes_on and (is_last or only_reading):
            await self._chat.send_queued()
        return result
