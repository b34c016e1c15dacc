"""`gofer trust`."""

from pathlib import Path

import click

from gofer._cli.common import json_option, print_rows
from gofer._config.settings import project_folder
from gofer._project.trust import guarded, set_trusted, trusted_folders
from gofer._util.terminal import plain
from gofer.errors import UsageError


@click.command()
@click.argument("folder", required=False, type=click.Path(path_type=Path))
@click.option("--remove", is_flag=True, help="Stop trusting the folder.")
@click.option("--list", "listing", is_flag=True, help="List the trusted folders.")
@json_option
def trust(folder: Path | None, remove: bool, listing: bool, as_json: bool) -> None:
    """Let gofer run the code and obey the settings in FOLDER, by default this project."""
    if listing:
        print_rows([{"folder": line} for line in trusted_folders()], ["folder"], as_json)
        return
    folder = (folder or project_folder()).resolve()
    if not remove and not folder.is_dir():
        raise UsageError(f"{folder} is not a folder.")
    set_trusted(folder, not remove)
    files = [] if remove else guarded(folder)
    if as_json:
        print_rows([{"folder": folder, "trusted": not remove, "files": files}], [], True)
    else:
        heading = f"No longer trusted: {folder}" if remove else f"Trusted {folder}"
        click.echo(plain("\n  ".join([heading, *files])))
