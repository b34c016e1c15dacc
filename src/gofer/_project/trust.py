"""Whether the command may run the code and obey the settings that it finds in a folder."""


def enter(trust: bool = False) -> None:
    """Every subcommand calls this first: from here on, an untrusted folder is ignored."""
