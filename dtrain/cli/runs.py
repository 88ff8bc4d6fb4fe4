"""Commands that take a workspace."""

import json
from pathlib import Path

import click

from dtrain.cluster.workspace import Workspace

takes_workspace = click.argument("workspace", type=click.Path(path_type=Path))


@click.command()
@takes_workspace
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
def status(workspace: Path, as_json: bool) -> None:
    """Show a run's state, step and processes.

    \b
    Example:
      dtrain status runs/lenet --json
    """
    found = Workspace(workspace).status()
    if as_json:
        click.echo(json.dumps(found))
        return
    click.echo(f"{found['state']} at step {found['step']:,}")
    if "error" in found:
        click.echo(found["error"])
    for process in found["processes"]:
        click.echo("{role:6} {index:<3} pid {pid:<8} {host}".format(**process))


@click.command()
@takes_workspace
def stop(workspace: Path) -> None:
    """Make a running job checkpoint and exit, and wait until it has.

    \b
    Example:
      dtrain stop runs/lenet
    """
    was_running = Workspace(workspace).stop()
    found = Workspace(workspace).status()
    prefix = "" if was_running else "not running: "
    click.echo(f"{prefix}{found['state']} at step {found['step']:,}")
