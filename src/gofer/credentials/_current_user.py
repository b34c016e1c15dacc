"""On whose behalf the current task acts. Masking needs that too, so it is defined there."""

from gofer._secrets.current_user import Acting, acting

__all__ = ["Acting", "acting"]
