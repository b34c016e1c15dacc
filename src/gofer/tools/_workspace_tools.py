"""The tools that work on files. Each brings a description of the workspace into the prompt."""

from gofer.tools._bash import Bash
from gofer.tools._read import Read
from gofer.tools._search import Glob, Grep
from gofer.tools._shell_session import SHELL_SESSION
from gofer.tools._workspace_prompt import WorkspacePrompt
from gofer.tools._write import Edit, Write

_PROMPT = WorkspacePrompt()
BASH, READ, WRITE = [Bash(), _PROMPT, SHELL_SESSION], [Read(), _PROMPT], [Write(), _PROMPT]
EDIT, GREP, GLOB = [Edit(), _PROMPT], [Grep(), _PROMPT], [Glob(), _PROMPT]
