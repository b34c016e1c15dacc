"""The HTTP API and the web page, as an ASGI app."""

from gofer._util.hints import missing_extra
from gofer.errors import UsageError

try:
    import starlette  # noqa: F401
except ImportError:
    raise UsageError(missing_extra("serve", "The HTTP API")) from None

from gofer.server._app import create_app
from gofer.server._front_ends import FrontEnds

__all__ = ["FrontEnds", "create_app"]
