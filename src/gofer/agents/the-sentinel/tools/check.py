from gofer._project.checks import check_agent, validate_skill

__all__ = ["check_agent", "validate_skill"]
