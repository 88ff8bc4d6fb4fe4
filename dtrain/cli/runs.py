"""The commands that watch or stop a run: status, stop, report and tensorboard."""

import json
import time
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import click

from dtrain.cli.options import FILE, WorkspacePath, takes_json, takes_workspace
from dtrain.errors import InputError
from dtrain.text import printable
from dtrain.workspace.folder import Workspace

FOLLOW_SECONDS = 1


@click.command()
@takes_workspace
@takes_json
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
        from dtrain.cli.tables import print_processes

        print_processes(found["processes"])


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


@click.command()
@click.argument("workspaces", nargs=-1, required=True, metavar="WORKSPACE...", type=WorkspacePath())
@click.option(
    "--output",
    "-o",
    type=FILE,
    metavar="FILE.html",
    help="Write the page there, instead of report.html in the first workspace.",
)
def report(workspaces: tuple[Path, ...], output: Path | None) -> None:
    """Draw a run, or compare several, on one page.

    The page works offline, and says what limits each run and what to try. A run may still be
    going on.

    \b
    Example:
      dtrain report runs/lenet
      dtrain report runs/slow runs/fast --output compared.html
    """
    from dtrain.report.run import read_run

    found = [read_run(root) for root in workspaces]
    if output and output.suffix.lower() not in (".html", ".htm") and output.is_file():
        raise InputError(f"the page would overwrite {output}. Give a name that ends in .html.")
    from dtrain.atomic import replacing
    from dtrain.report.page import labelled, render, verdict_of

    runs, output = labelled(found), output or Workspace(workspaces[0]).report
    page = render(runs)
    with replacing(output) as temporary:
        temporary.write_text(page, "utf-8")
    for label, run in runs.items():
        for text in run.notices:
            click.echo(printable(text), err=True)
        verdict = verdict_of(run)
        heading = f"{label}: " * (len(runs) > 1)
        click.echo(printable(f"{heading}{verdict.finding} {verdict.advice}"))
    click.echo(b"report: " + bytes(output))


@click.command()
@takes_workspace
@click.option("--follow", is_flag=True, help="Go on writing until the run ends.")
def tensorboard(workspace: Path, follow: bool) -> None:
    """Write a run's metrics as event files for TensorBoard.

    \b
    Example:
      dtrain tensorboard runs/lenet --follow &
      tensorboard --logdir runs
    """
    if not find_spec("tensorboard"):
        raise InputError("this needs the tensorboard package. Run: pip install tensorboard")
    from dtrain.report.events import EventWriter
    from dtrain.report.run import read_run

    folder = Workspace(workspace)
    with closing(EventWriter(folder.events)) as events:
        while follow and folder.is_in_use():
            events.add(read_run(workspace))
            time.sleep(FOLLOW_SECONDS)
        events.add(run := read_run(workspace))
    for text in run.notices:
        click.echo(printable(text), err=True)
    if not events.steps:
        raise InputError(f"{workspace} has no metrics yet. Use --follow while the run goes on.")
    click.echo(b"events: " + bytes(folder.events))
