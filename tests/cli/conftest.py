from tests.support.terminal import terminal  # noqa: F401
