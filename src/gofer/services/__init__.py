"""Outside APIs as clients and tools. Each service is a module of this package."""

from gofer.services._service import Service
from gofer.services._tools import action
from gofer.services._wire import Call, Response, ServiceError

__all__ = ["Call", "Response", "Service", "ServiceError", "action"]
