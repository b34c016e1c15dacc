from gofer._project.checks import validate_skill

__all__ = ["validate_skill"]
