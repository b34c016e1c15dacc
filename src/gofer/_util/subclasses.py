"""Keeps users' subclasses working when a base class gains a member whose name they already use."""

import dataclasses
import inspect
import logging
from collections.abc import Callable
from dataclasses import MISSING
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class replaceable_property(Generic[T]):
    """A read-only `property`, except that an attribute of that name may be set in its place."""

    def __init__(self, getter: Callable[[Any], T]) -> None:
        self._getter = getter
        self.__doc__ = getter.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        return self if instance is None else self._getter(instance)  # type: ignore[return-value]


class YieldingField:
    """A field of a frozen dataclass, which gives way to a subclass's own member of its name.

    What the constructor is given goes to `_given_NAME`, where the base class reads it. The name
    itself gives the subclass's method, property or attribute if there is one, and else that value.
    """

    def __init__(self, field: dataclasses.Field[Any], member: Any = MISSING) -> None:
        self._field, self._member = field, member
        self._name, self._key = field.name, f"_given_{field.name}"

    def cover(self, kind: type) -> None:
        """Keep the constructor from overwriting a member that this subclass has or inherits."""
        members = [vars(each)[self._name] for each in kind.__mro__ if self._name in vars(each)]
        own = next((member for member in members if member is not self), self)
        if not isinstance(own, YieldingField):
            setattr(kind, self._name, YieldingField(self._field, own))
            logging.getLogger("gofer").warning(
                "gofer does not use %s.%s. To set gofer's, give %s= to the base class.",
                *(kind.__name__, self._name, self._name),
            )

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is not None and self._name in vars(instance):
            if not inspect.isdatadescriptor(self._member):
                return vars(instance)[self._name]
        if self._member is MISSING:
            return getattr(instance, self._key, self._field.default)
        bind = getattr(type(self._member), "__get__", None)
        return bind(self._member, instance, owner) if bind else self._member

    def __set__(self, instance: Any, value: Any) -> None:
        is_redeclared = instance.__dataclass_fields__[self._name] is not self._field
        if is_redeclared or self._key in vars(instance):
            self.set_own(instance, value)
        else:  # the constructor sets each field once
            vars(instance)[self._key] = value

    def set_own(self, instance: object, value: Any) -> None:
        if setter := getattr(self._member, "__set__", None):
            setter(instance, value)
        else:
            vars(instance)[self._name] = value


def make_yielding(base: Any, *names: str) -> dict[str, YieldingField]:
    """Turn these fields of a frozen dataclass into `YieldingField`s, which subclasses may set."""
    fields = {name: YieldingField(base.__dataclass_fields__[name]) for name in names}
    set_unless_frozen = base.__setattr__

    def set_attribute(instance: object, name: str, value: Any) -> None:
        member = inspect.getattr_static(type(instance), name, None)
        if isinstance(member, YieldingField) and type(instance) is not base:
            member.set_own(instance, value)
        else:
            set_unless_frozen(instance, name, value)

    base.__setattr__ = set_attribute
    for name, field in fields.items():
        setattr(base, name, field)
    return fields


def is_unrelated(kind: type, base: type, name: str, telling: str) -> bool:
    """Whether `kind` uses the name of a method of `base` for something else. If so, it warns.

    An override has as many arguments as the original, and the one called `telling` in the same
    place, by its name or by its annotation.
    """
    member, original = getattr(kind, name), getattr(base, name)
    if member is original:
        return False
    wanted = [*inspect.signature(original).parameters]
    is_async = inspect.iscoroutinefunction
    lacks_async = is_async(original) and not (is_async(member) or is_async(inspect.unwrap(member)))
    if _takes(member, wanted, telling, () if lacks_async else ("ctx", "")):
        return False
    may_lack_self = not inspect.isfunction(inspect.getattr_static(kind, name))  # a static method
    if may_lack_self and _takes(member, wanted[1:], telling, ()):
        return False
    logging.getLogger("gofer").warning(
        "gofer does not call %s.%s, which is not defined as %s(%s). If it is yours, rename it.",
        *(kind.__name__, name, name, ", ".join(wanted)),
    )
    return True


def _takes(member: Any, arguments: list[str], telling: str, aliases: tuple[str, ...]) -> bool:
    """Whether it takes these arguments, and `telling` under that name, an alias or its type."""
    try:
        signature = inspect.signature(member)
        given = signature.bind(*arguments).arguments
    except (TypeError, ValueError):
        return False
    for key, value in given.items():
        hint = str(signature.parameters[key].annotation)
        is_named = key.lstrip("_") in (telling, *aliases) or telling.title() in hint
        if (value == telling and is_named) or (isinstance(value, tuple) and telling in value):
            return True
    return False
