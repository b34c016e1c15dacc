"""Methods in Markdown that a model loads when it needs them."""

from gofer.skills._extension import Skills
from gofer.skills._skill import Skill

__all__ = ["Skill", "Skills"]
