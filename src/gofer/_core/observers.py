"""Tells a hook that only observes from one that can change or withhold something, by its code.

Running it would not tell: a redaction may return None until the day that it meets a secret. So
this lists what an observer may do, and any hook that does something else counts as a guard.
"""

import dis
import functools
import inspect
import sys
from collections.abc import Iterator
from itertools import pairwise, takewhile
from types import CodeType, FunctionType, MethodDescriptorType, MethodType
from typing import Any

Function = FunctionType | MethodType
# An expression's instructions, less those of its arguments: `a.b(c)` has the loads of `a` and `b`,
# and the call. They are the ones that begin at the same place in the source.
Expression = list[dis.Instruction]

_DEPTH = 4  # of the hook and the functions below it that are read
# What may be called unread. `_COLLECT` only on the program's own objects, never on an argument.
_READ = {
    *("len", "str", "repr", "type", "isinstance", "list", "tuple", "dict", "sorted", "sum"),
    *("round", "min", "max", "get", "keys", "values", "items", "join", "format", "split"),
    *("strip", "lower", "upper", "replace", "dumps", "open", "getLogger", "sleep", "time"),
    *("monotonic", "perf_counter", "now", "isoformat"),
}
_REPORT = {"print", "debug", "info", "warning", "error", "exception", "write", "flush"}
_COLLECT = {"append", "extend", "add", "update", "set", "put", "put_nowait"}

_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_NAMES = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST", *_ATTRIBUTES)
_STORES = ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "DELETE_ATTR", "DELETE_SUBSCR")
_FILLERS = ("PUSH_NULL", "PRECALL", "KW_NAMES", "EXTENDED_ARG", "NOP", "RESUME")


def only_observes(hook: object) -> bool:
    """Whether it returns nothing, raises nothing and leaves its arguments as they are."""
    return _is_harmless(hook, "", _DEPTH) and _returns_nothing(hook, "")


def _is_harmless(callee: Any, method: str, depth: int) -> bool:
    """`callee` is None for a method of an unknown object, such as an argument."""
    if (function := _readable(callee)) is None:
        name = _name(callee, method)
        return name in _READ or name in _REPORT or (name in _COLLECT and inspect.isroutine(callee))
    if not depth or _looks_up_for_the_error(function.__code__):
        return False
    for expression in _expressions(function.__code__):
        last = expression[-1]
        if last.opname == "RAISE_VARARGS":
            return False
        if last.opname in _CALLS and not _is_harmless(*_callee(function, expression), depth - 1):
            return False
        changes = last.opname in _STORES or (last.opname == "BINARY_OP" and "=" in last.argrepr)
        if changes and not _is_own_record(function, expression):
            return False
    return True


def _returns_nothing(callee: Any, method: str) -> bool:
    """Only for what `_is_harmless` has passed, whose calls come to an end."""
    if (function := _readable(callee)) is None:
        return _name(callee, method) in _REPORT | _COLLECT
    for last, instruction in pairwise(dis.get_instructions(function.__code__)):
        if instruction.opname == "RETURN_CONST" and instruction.argval is not None:
            return False
        if instruction.opname != "RETURN_VALUE":
            continue
        if instruction.is_jump_target:  # its value may come from either branch
            return False
        if _is_none(last):
            continue
        call = next((each for each in _expressions(function.__code__) if each[-1] == last), None)
        if not (call and last.opname in _CALLS and _returns_nothing(*_callee(function, call))):
            return False
    return True


def _looks_up_for_the_error(code: CodeType) -> bool:
    """A line such as `ALLOWED[name]` can have no purpose but to raise."""
    return any(
        (lookup.opname == "BINARY_SUBSCR" or lookup.argrepr == "[]") and then.opname == "POP_TOP"
        for lookup, then in pairwise(dis.get_instructions(code))
    )


def _is_own_record(function: Function, expression: Expression) -> bool:
    """Whether it assigns to something like `counts[name]`, `self.calls` or `self.counts[name]`."""
    names = _dotted_name(expression)
    owner = _resolve(function, names)
    return owner is not None and (len(names) == 1 or isinstance(owner, dict))


def _readable(callee: Any) -> Function | None:
    """The Python function that a call of this runs, unless it is of the standard library."""
    while isinstance(callee, functools.partial):
        callee = callee.func
    if isinstance(method := inspect.getattr_static(type(callee), "__call__", None), FunctionType):
        callee = MethodType(method, callee)
    plain = callee.__func__ if isinstance(callee, MethodType) else callee
    if not isinstance(plain, FunctionType):
        return None
    package = plain.__globals__.get("__name__", "").partition(".")[0]
    return None if package in sys.stdlib_module_names else callee


def _name(callee: Any, method: str) -> str:
    return getattr(callee, "__name__", "") if callable(callee) else method


def _callee(function: Function, call: Expression) -> tuple[Any, str]:
    """What is called, if that is known, and the name of the method, if it is one."""
    names = _dotted_name(call)
    attributes = [each for each in call if each.opname in _ATTRIBUTES]
    is_plain = not any(each.opname in (*_ATTRIBUTES, *_CALLS) for each in call[len(names) : -1])
    method = attributes[-1].argval if attributes else ""
    return _resolve(function, names) if is_plain else None, method


def _dotted_name(expression: Expression) -> Expression:
    return [*takewhile(lambda each: each.opname.startswith(_NAMES), expression)]


def _resolve(function: Function, names: Expression) -> Any:
    """What a dotted name stands for now; None for an argument or a local variable."""
    value = _variable(function, names[0]) if names else None
    for name in names[1:]:
        owner, value = value, inspect.getattr_static(value, str(name.argval), None)
        is_method = isinstance(value, FunctionType | MethodDescriptorType)
        if is_method and value is inspect.getattr_static(type(owner), name.argval, None):
            value = value.__get__(owner)
    return None if isinstance(value, MethodDescriptorType) else value  # as in list.append(x, y)


def _variable(function: Function, load: dis.Instruction) -> Any:
    plain: Any = function.__func__ if isinstance(function, MethodType) else function
    code, name = plain.__code__, load.argval
    if load.opname == "LOAD_GLOBAL":
        return plain.__globals__.get(name, plain.__builtins__.get(name))
    if load.opname == "LOAD_DEREF" and name in code.co_freevars:
        try:
            return plain.__closure__[code.co_freevars.index(name)].cell_contents
        except ValueError:  # it has no value yet
            return None
    is_first = code.co_varnames[:1] == (name,) and load.opname not in _ATTRIBUTES
    return function.__self__ if is_first and isinstance(function, MethodType) else None


@functools.lru_cache(1024)
def _expressions(code: CodeType) -> list[Expression]:
    """Each raise, call, assignment and operation in the code, with what leads up to it."""
    found: list[Expression] = []
    begun: dict[object, Expression] = {}
    for instruction in _written_instructions(code):
        place = instruction.positions or dis.Positions()
        start = instruction.offset if place.col_offset is None else (place.lineno, place.col_offset)
        begun.setdefault(start, []).append(instruction)
        if instruction.opname in ("RAISE_VARARGS", "BINARY_OP", *_CALLS, *_STORES):
            found.append([*begun[start]])
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            found += _expressions(inner)
    return found


def _written_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Without the calls that Python adds for a comprehension and for a `with`."""
    instructions = [each for each in dis.get_instructions(code) if each.opname not in _FILLERS]
    for index, each in enumerate(instructions):
        if each.opname == "CALL":
            before = instructions[max(index - 3, 0) : index]
            if before[-1].opname in ("GET_ITER", "LOAD_SPECIAL") or all(map(_is_none, before)):
                continue
        yield each


def _is_none(instruction: dis.Instruction) -> bool:
    return instruction.opname.startswith("LOAD") and instruction.argrepr == "None"
