"""JSON Schemas, built by hand or derived from types."""

from gofer.schema._builder import (
    any_of,
    array,
    boolean,
    enum,
    integer,
    nullable,
    number,
    object,
    one_of,
    optional,
    ref,
    string,
    when,
)
from gofer.schema._shape import Shape

__all__ = [
    "Shape",
    "any_of",
    "array",
    "boolean",
    "enum",
    "integer",
    "nullable",
    "number",
    "object",
    "one_of",
    "optional",
    "ref",
    "string",
    "when",
]
