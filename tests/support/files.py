"""Writes a project's files, clean or as editors save them."""

import textwrap
import unicodedata
from pathlib import Path

SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: f"\n \n{text}\n\n".encode(),
    "trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
    "no-break spaces": lambda text: text.replace(" = ", "\xa0=\xa0").encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
}


def write(path, content=""):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
    return path


def decomposed(text):
    return unicodedata.normalize("NFD", text)


def tool_file(name, answer="ok"):
    return f"from gofer import tool\n@tool(effect='read')\ndef {name}():\n    return {answer!r}\n"


def skill_file(description="Does a thing.", extra="", body="The steps."):
    return f"---\ndescription: {description}\n{extra}\n---\n{body}\n"
