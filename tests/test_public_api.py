"""The public names, signatures, flags and routes are promised. This keeps a list of them.

After adding to them: python -m tests.test_public_api
"""

import ast
import dataclasses
import inspect
import textwrap
from importlib import import_module
from pathlib import Path

import click

from gofer import _plugins
from gofer._cli import main
from gofer._config import settings
from gofer._core.function_tool import FunctionTool
from gofer._core.options import RunOptions
from tests.support import needs

SNAPSHOT = Path(__file__).with_name("public_api.txt")
MADE_BY_GOFER = ("gofer.Result", "gofer.Run", "gofer.extensions.Grant", "gofer.mcp.Prompt")
EXPORTED = set()
SOURCE = needs.ROOT / "src"


def public_modules():
    for file in sorted(SOURCE.rglob("*.py")):
        parts = file.relative_to(SOURCE).with_suffix("").parts
        parts = parts[:-1] if parts[-1] == "__init__" else parts
        if not any(part.startswith("_") or part == "agents" for part in parts):
            yield import_module(".".join(parts))


def signature(function):
    """Names, kinds and plain defaults; annotations print differently in each Python."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return ""
    shown = []
    for p in parameters:
        plain = p.default is p.empty or isinstance(p.default, str | int | float | None)
        shown.append(p.replace(annotation=p.empty, default=p.default if plain else ...))
    return str(inspect.Signature([p for p in shown if p.name != "self"])).replace("Ellipsis", "...")


def describe(path, value, seen):
    if not (inspect.isclass(value) or (inspect.isroutine(value) and callable(value))):
        yield path
    elif value in seen:
        yield f"{path} is {seen[value]}"
    else:
        seen[value] = path
        kind = "async " if inspect.iscoroutinefunction(value) else ""
        yield path if path in MADE_BY_GOFER else f"{kind}{path}{signature(value)}"
        if inspect.isclass(value):
            yield from members(path, value)


def members(path, kind):
    """What the class adds to its fields and to its public bases."""
    fields = getattr(kind, "__struct_fields__", None) or getattr(kind, "__dataclass_fields__", ())
    ours = [base for base in kind.__mro__ if base.__module__.startswith("gofer")]
    public = [base for base in ours[1:] if base.__name__ in EXPORTED]
    inherited = {name for base in public for name in (*dir(base), *attributes(base))}
    for name in sorted({name for base in ours for name in attributes(base)} - inherited):
        if not (name.startswith(("_", "test_")) or name in fields):
            yield from describe(f"{path}.{name}", getattr(kind, name, None), {})


def attributes(kind):
    """Those of the class itself, declared or set, and those that its instances begin with."""
    yield from (*vars(kind), *inspect.get_annotations(kind))
    if "__init__" in vars(kind) and not dataclasses.is_dataclass(kind):
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(kind.__init__)))):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                if ast.unparse(node.value) == "self":
                    yield node.attr


def commands(path, command):
    context = click.Context(command)
    yield path
    for parameter in command.params:
        yield f"{path} {' '.join(parameter.opts + parameter.secondary_opts)}"
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from commands(f"{path} {name}", command.get_command(context, name))


def routes():
    from starlette.testclient import TestClient

    from gofer.server import create_app

    client = TestClient(create_app([], token="token-for-tests"), "http://127.0.0.1")
    document = client.get("/openapi.json", headers={"Authorization": "Bearer token-for-tests"})
    for path, methods in document.json()["paths"].items():
        for method, operation in methods.items():
            names = [parameter["name"] for parameter in operation.get("parameters", ())]
            yield " ".join([method.upper(), path, *names])


def surface():
    modules, seen = list(public_modules()), {}
    EXPORTED.update(name for module in modules for name in module.__all__)
    for module in sorted(modules, key=lambda module: module.__name__):
        for name in sorted(module.__all__):
            yield from describe(f"{module.__name__}.{name}", getattr(module, name), seen)
    yield from (
        f"gofer.tool option {name}" for name in [*inspect.signature(FunctionTool).parameters][1:]
    )
    yield from (f"gofer.Session.run option {name}" for name in RunOptions.__annotations__)
    yield from commands("$ gofer", main)
    yield from routes()
    yield from (f"setting {name}" for name in settings.Settings.__struct_fields__)
    yield from (f"tool {name}" for name in sorted(_plugins._BUILT_IN["tools"]))


def test_the_public_surface_is_the_promised_one():
    needs.module("aiogram")
    assert list(dict.fromkeys(surface())) == SNAPSHOT.read_text().splitlines()


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(dict.fromkeys(surface())) + "\n")
