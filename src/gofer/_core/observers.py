"""Tells a hook that only observes from one that can change or withhold something, by its code.

Running it would not tell: a redaction may return None until the day that it meets a secret. Where
the code leaves doubt, the hook counts as a guard.
"""

import dis
import functools
import inspect
from collections.abc import Iterator
from itertools import pairwise, takewhile
from types import CodeType, FunctionType, MethodDescriptorType, MethodType
from typing import Any

# An expression's instructions, less those of its arguments: `a.b(c)` has the loads of `a` and `b`,
# and the call. They are the ones that begin at the same place in the source.
Expression = list[dis.Instruction]

_DEPTH = 4  # of the calls that are followed
_CHANGE_IN_PLACE = {"append", "extend", "insert", "remove", "pop", "clear", "update", "setdefault"}
_BUILT_INS_WITHOUT_RESULT = {"print", "append", "extend", "add", "update", "put", "write"}
_REQUEST_FIELDS = {"messages", "system", "tools", "options", "output_schema", "model"}
_REFUSALS = {"Denied", "LimitReached"}
_LOADS_BY_NAME = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST", "LOAD_ATTR", "LOAD_METHOD")
_STORES = ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "DELETE_ATTR", "DELETE_SUBSCR")


def only_observes(hook: object) -> bool:
    """Whether it returns nothing, raises nothing and leaves the request as it is."""
    function = _function_of(hook)
    if not _returns_nothing(hook, _DEPTH):
        return False
    return function is None or not any(
        _refuses_or_changes(each, is_own=_package(each) == _package(function))
        for each in _with_callees(function)
    )


def _function_of(callee: Any) -> FunctionType | MethodType | None:
    """The Python function that a call of this runs."""
    while isinstance(callee, functools.partial):
        callee = callee.func
    if isinstance(method := inspect.getattr_static(type(callee), "__call__", None), FunctionType):
        return MethodType(method, callee)
    inner = callee.__func__ if isinstance(callee, MethodType) else callee
    return callee if isinstance(inner, FunctionType) else None


def _returns_nothing(callee: Any, depth: int) -> bool:
    if (function := _function_of(callee)) is None:
        return inspect.isbuiltin(callee) and callee.__name__ in _BUILT_INS_WITHOUT_RESULT
    instructions, expressions = _read(function.__code__)
    for last, instruction in pairwise(instructions):
        if instruction.opname == "RETURN_CONST" and instruction.argval is not None:
            return False
        if instruction.opname != "RETURN_VALUE":
            continue
        if instruction.is_jump_target:  # its value may come from either branch
            return False
        if last.opname.startswith("CALL") and depth:
            call = expressions.get(_start(last), [])
            is_emit = _names(call)[1:] == ["emit"]
            if not (is_emit or _returns_nothing(_resolve(function, call), depth - 1)):
                return False
        elif not (last.opname.startswith("LOAD") and last.argrepr == "None"):
            return False
    return True


def _with_callees(function: FunctionType | MethodType) -> Iterator[FunctionType | MethodType]:
    level, seen = [function], {function.__code__}
    for _ in range(_DEPTH):
        yield from level
        named = [
            _function_of(_resolve(each, expression))
            for each in level
            for expression in _read(each.__code__)[1].values()
        ]
        level = [*{f.__code__: f for f in named if f and f.__code__ not in seen}.values()]
        seen.update(each.__code__ for each in level)


def _refuses_or_changes(function: FunctionType | MethodType, is_own: bool) -> bool:
    """Libraries raise for their own reasons, so in those only gofer's refusals count."""
    code = function.__code__
    if _REFUSALS & {*code.co_names, *code.co_freevars}:
        return True
    instructions, expressions = _read(code)
    return is_own and (
        any(instruction.opname == "RAISE_VARARGS" for instruction in instructions)
        or any(map(_changes_request, expressions.values()))
    )


def _changes_request(expression: Expression) -> bool:
    names = [each.argval for each in expression if isinstance(each.argval, str)]
    if expression[0].opname == "LOAD_GLOBAL" or names[:1] == ["self"]:
        return False
    stores = any(each.opname in _STORES for each in expression)
    return bool(_REQUEST_FIELDS & {*names} and (stores or _CHANGE_IN_PLACE & {*names}))


def _resolve(function: FunctionType | MethodType, expression: Expression) -> Any:
    """What a dotted name in a function stands for now, or None. No code of the user's runs."""
    if not (names := _names(expression)):
        return None
    value = _variable(function, names[0])
    for name in names[1:]:
        owner, value = value, inspect.getattr_static(value, name, None)
        is_method = isinstance(value, FunctionType | MethodDescriptorType)
        if is_method and value is inspect.getattr_static(type(owner), name, None):
            value = value.__get__(owner)
    return value


def _variable(function: FunctionType | MethodType, name: str) -> Any:
    plain: Any = function.__func__ if isinstance(function, MethodType) else function
    code = plain.__code__
    if isinstance(function, MethodType) and code.co_varnames[:1] == (name,):
        return function.__self__
    if name in code.co_freevars:
        try:
            return plain.__closure__[code.co_freevars.index(name)].cell_contents
        except ValueError:  # it has no value yet
            return None
    if name in code.co_varnames or name in code.co_cellvars:
        return None
    return plain.__globals__.get(name, plain.__builtins__.get(name))


def _names(expression: Expression) -> list[str]:
    """The dotted name with which an expression begins."""
    loads = takewhile(lambda each: each.opname.startswith(_LOADS_BY_NAME), expression)
    names = [str(each.argval) for each in loads]
    return [] if names and expression[0].opname in ("LOAD_ATTR", "LOAD_METHOD") else names


@functools.lru_cache(1024)
def _read(code: CodeType) -> tuple[list[dis.Instruction], dict[object, Expression]]:
    instructions = [*dis.get_instructions(code)]
    expressions: dict[object, Expression] = {}
    for instruction in instructions:
        if instruction.opname not in ("PUSH_NULL", "EXTENDED_ARG", "NOP", "RESUME"):
            expressions.setdefault(_start(instruction), []).append(instruction)
    return instructions, expressions


def _start(instruction: dis.Instruction) -> object:
    place = instruction.positions
    if place is None or place.col_offset is None:
        return instruction.offset
    return place.lineno, place.col_offset


def _package(function: FunctionType | MethodType) -> str:
    return (function.__module__ or "").partition(".")[0]
