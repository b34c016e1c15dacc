"""Which hooks a runner's session can do without."""

import asyncio
import functools
import json
import logging
import operator
import sys

import pytest

from gofer import Denied
from gofer._core.observers import only_observes

seen, counts, queue, logger = [], {}, asyncio.Queue(), logging.getLogger("shop")


def note(use, result=None):
    if result is None:
        return
    counts[use.name] = len(result.text)


async def note_later(request):
    await asyncio.sleep(0)
    counts["messages"] = len(request.messages)
    seen.append(request.system)


def note_with_care(use):
    try:
        with open("audit.log", "a") as file:
            file.write(use.name)
    except OSError:
        logger.exception("No audit")


class Audit:
    def __init__(self):
        self.messages, self.calls, self.by_name = [], 0, {}

    def __call__(self, request):
        self.add(request)

    def add(self, request):
        self.messages.append(request)

    def count(self, use):
        self.calls += 1
        self.by_name[use.name] = 1

    def scrub_through_self(self, request):
        self.messages = request.messages
        self.messages[-1] = "[x]"

    def scrub(self, use, result):
        return result.text.upper()


def redact(use, result):
    if "secret" in result.text:
        return result.text.replace("secret", "[x]")
    return None


async def redact_later(use, result):
    return await asyncio.to_thread(redact, use, result)


def refuse(use, result):
    if "secret" in result.text:
        raise Denied("It is secret.")


def refuse_by_a_helper(use, result):
    refuse(use, result)


def insist(reply):
    assert "secret" not in reply.text


def set_system(request):
    text = request.system.upper()
    request.system = text


def drop_first(messages):
    del messages[0]


def shorten(request):
    drop_first(request.messages)


def cool(request):
    request.options["temperature"] = 0


def forget(request):
    request.messages.pop()


def set_through_alias(request):
    items = request.messages
    items[-1] = "[x]"


def extend_through_alias(request):
    items = request.messages
    items += ["Be brief."]


def append_through_alias(request):
    items = request.messages
    items.append("Be brief.")


def change_arguments(reply):
    for call in reply.tool_calls:
        call.arguments["cents"] = 1


def change_in_a_comprehension(reply):
    [call.arguments.clear() for call in reply.tool_calls]


def change_in_an_inner_function(request):
    def inner():
        request.system = ""

    inner()


def change_by_a_library(request):
    operator.setitem(request.messages, -1, "[x]")


def change_by_the_class(request):
    list.append(request.messages, "Be brief.")


def change_by_a_callback(request):
    asyncio.get_event_loop().call_soon(forget, request)


FILTERS = [forget]


def apply_filters(request):
    for each in FILTERS:
        each(request)


def apply_first_filter(request):
    FILTERS[0](request)


def validate(use, result):
    json.loads(result.text)


ALLOWED = {"search": True}


def allow_listed(use):
    ALLOWED[use.name]


def ask_the_dependencies(reply, context):
    context.deps.budget.charge(reply.usage)


def leave(reply):
    if "secret" in reply.text:
        sys.exit(1)


def recurse(request):
    recurse(request)


def closures():
    heard, clean = [], redact
    return lambda *arguments: heard.append(arguments), lambda *arguments: clean(*arguments)


audit = Audit()
OBSERVERS = [
    *(note, note_later, note_with_care, print, seen.append, audit, audit.add, closures()[0]),
    functools.partial(note, result=None),
    lambda *_: None,
    lambda use: print(use.name, end=""),
    lambda use, result: seen.append(result.text.replace("a", "b")),
    lambda use, result: note(use, result),
    lambda use: logger.info("Called %s", use.name),
    lambda use: queue.put_nowait(use),
    lambda request: audit.add(request),
    lambda request: logger.info([message.text for message in request.messages]),
    lambda use: logging.getLogger("shop").info(json.dumps(use.arguments)),
    lambda use: logger.info(use.arguments.get("order", "").strip().upper()),
    logger.info,
    audit.count,
]
GUARDS = [
    *(redact, redact_later, refuse, refuse_by_a_helper, insist, audit.scrub, closures()[1]),
    *(set_system, shorten, cool, forget, str, "".join),
    *(set_through_alias, extend_through_alias, append_through_alias, audit.scrub_through_self),
    *(change_arguments, change_in_a_comprehension, change_in_an_inner_function),
    *(change_by_a_library, change_by_the_class, change_by_a_callback),
    *(apply_filters, apply_first_filter, validate, ask_the_dependencies, leave, recurse),
    allow_listed,
    functools.partial(redact),
    lambda use, run: run.emit(use),
    lambda request: request.options.update(temperature=0),
    lambda *_: "[withheld]",
    lambda use, result: redact(use, result),
    lambda use, result: refuse(use, result),
    lambda use, result: result.text.replace("a", "b"),
    lambda use, result: seen.append(use) or "[withheld]",
    lambda use, result: "[withheld]" if result.text else None,
    lambda use, result: counts.get(use.name) or print(use),
    lambda request: request.replace(system=""),
    lambda request: request.messages.clear(),
    lambda use, then=redact: then(use),
]


@pytest.mark.parametrize("hook", OBSERVERS)
def test_a_hook_that_returns_and_raises_nothing_only_observes(hook):
    assert only_observes(hook)


@pytest.mark.parametrize("hook", GUARDS)
def test_a_hook_that_might_change_or_withhold_something_is_a_guard(hook):
    assert not only_observes(hook)
