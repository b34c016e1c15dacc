"""JSON Schemas, built by hand or derived from types."""

from gofer.schema._shape import Shape

__all__ = ["Shape"]
