"""Commands that take a workspace."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from dtrain.cli.workspace_argument import takes_workspace
from dtrain.workspace.folder import Workspace


@click.command()
@takes_workspace
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
def status(workspace: Path, as_json: bool) -> None:
    """Show how far a run is, and what each process is doing.

    In a stall, it names whom the others wait for.

    \b
    Example:
      dtrain status runs/lenet
      dtrain status runs/lenet --json
    """
    found = Workspace(workspace).status()
    if as_json:
        click.echo(json.dumps(found))
        return
    total = f" of {found['train_steps']:,}" if "train_steps" in found else ""
    click.echo(f"{found['state']} at step {found['step']:,}{total}")
    if stall := found.get("stall"):
        click.echo("Nothing has moved for {seconds} s. Waiting for {waiting_for}.".format(**stall))
    if "error" in found:
        click.echo(found["error"])
    if found["processes"]:
        _print_processes(found["processes"])


def _print_processes(processes: list[dict[str, Any]]) -> None:
    from rich.filesize import decimal

    from dtrain.cli.tables import print_table

    forms: dict[str, Callable[[Any], str]] = {
        "pid": str,
        "step": "{:,}".format,
        "memory_bytes": decimal,
        "waiting": "{:.0%}".format,
    }
    rows = (
        [f"{process['role']} {process['index']}", process["host"], process.get("doing", "")]
        + [form(process[name]) if name in process else "" for name, form in forms.items()]
        for process in processes
    )
    print_table(("process", "host", "doing"), ("pid", "step", "memory", "waiting"), rows)


@click.command()
@takes_workspace
def stop(workspace: Path) -> None:
    """Make a running job checkpoint and exit.

    This waits until it has. `dtrain resume` goes on from there.

    \b
    Example:
      dtrain stop runs/lenet
    """
    was_running = Workspace(workspace).stop()
    found = Workspace(workspace).status()
    prefix = "" if was_running else "not running: "
    click.echo(f"{prefix}{found['state']} at step {found['step']:,}")
