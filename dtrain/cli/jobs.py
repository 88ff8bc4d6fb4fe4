"""Commands that take a job."""

import json
import sys
import time
from collections.abc import Callable
from contextlib import closing, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dtrain.cli.detach import Detached, run_detached
from dtrain.errors import InputError, located

if TYPE_CHECKING:
    from dtrain.net.model import Model
    from dtrain.proto.job_pb2 import JobProto


def takes_job(command: Callable[..., Any]) -> Callable[..., Any]:
    files = click.argument(
        "files", nargs=-1, required=True, metavar="[CLUSTER] JOB", type=click.Path(path_type=Path)
    )
    settings = click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="FIELD=VALUE",
        help="Change a field of the job, or one of the cluster as cluster.FIELD.",
    )
    return files(settings(command))


def read_job(files: tuple[Path, ...], settings: tuple[str, ...]) -> tuple["JobProto", "Model"]:
    from dtrain.config.checks import notices
    from dtrain.config.load import load_job
    from dtrain.net.model import build_model

    if len(files) > 2:
        raise click.UsageError("Give a job file, or a cluster file and then a job file.")
    for folder in filter(Path.is_dir, files):
        raise InputError(
            f"{folder} is a folder. Name the files, as in `cluster.conf job.conf`, from the folder "
            "that the job's paths start at."
        )
    job = load_job(files[-1], files[0] if len(files) == 2 else None, settings)
    with located(str(files[-1])), redirect_stdout(sys.stderr):  # User code may print.
        model = build_model(job)
    for text in notices(job):
        click.echo(text, err=True)
    return job, model


@click.command()
@takes_job
@click.option("--workspace", metavar="DIR", help="Where results go, instead of the cluster's.")
@click.option("--resume", is_flag=True, help="Go on from the workspace's last checkpoint.")
@click.option("--detach", is_flag=True, help="Return once the job is under way, and train on.")
@click.option("--profile", is_flag=True, help="Time each layer and wait, and write a trace.")
def launch(
    files: tuple[Path, ...],
    settings: tuple[str, ...],
    workspace: str | None,
    resume: bool,
    detach: bool,
    profile: bool,
) -> None:
    """Train a job. Without CLUSTER, the job's own cluster block applies.

    \b
    Examples:
      dtrain launch cluster.conf job.conf --set train_steps=1000
      dtrain launch cluster.conf job.conf --resume --set cluster.nworkers_per_group=4
    """
    launched_at, detached = time.monotonic(), Detached.current()
    if detach and not detached:
        run_detached()
    from dtrain.cluster import launcher
    from dtrain.cluster.profiles import Profiles
    from dtrain.display import Display, scores

    job, model = read_job(files, settings)
    if workspace:
        job.cluster.workspace = workspace
    folder = launcher.workspace_of(job)
    on_under_way = partial(detached.let_go, folder) if detached else lambda: None
    profiles = Profiles() if profile else None
    with closing(Display()) as display:
        outcome = launcher.launch(job, model, resume, display, launched_at, on_under_way, profiles)
    if profiles:
        from dtrain.cli.profile_tables import print_profiles

        print_profiles(profiles)
        click.echo(f"trace: {folder.trace}")
    if not outcome.finished:
        where = (
            "with no checkpoint"
            if outcome.step is None
            else f"at {folder.checkpoint(outcome.step)}"
        )
        display.notice(f"Stopped {where}. Launch with --resume to go on.")
        raise click.Abort
    for phase, line in outcome.metrics.items():
        click.echo(f"{phase}: {scores(line)}")
    click.echo(f"model: {folder.model}")


@click.command()
@takes_job
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
@click.option("--svg", type=click.Path(dir_okay=False, path_type=Path), help="Draw the net there.")
def plan(
    files: tuple[Path, ...], settings: tuple[str, ...], as_json: bool, svg: Path | None
) -> None:
    """Show where each layer and param would go. Nothing is started.

    \b
    Example:
      dtrain plan cluster.conf job.conf --set neuralnet.auto_partition=true --svg net.svg
    """
    from dtrain.cli.plan_tables import print_plan
    from dtrain.cluster.errands import introduce
    from dtrain.cluster.starters import is_local, listed_hosts
    from dtrain.plan.capacity import memory_shortages
    from dtrain.plan.hosts import spread
    from dtrain.plan.picture import draw
    from dtrain.plan.plan import make_plan
    from dtrain.plan.summary import summarise

    job, model = read_job(files, settings)
    hosts = listed_hosts(job.cluster)
    made = make_plan(job, model, spread(job.cluster, hosts))
    for text in made.notices():
        click.echo(text, err=True)
    local = {number: introduce() for number in hosts if is_local(job.cluster, hosts[number])}
    for text in memory_shortages(made, hosts, local, job.step):
        click.echo(f"warning: {text}", err=True)
    if svg:
        svg.write_text(draw(made.nets["train"]), "utf-8")
    if as_json:
        click.echo(json.dumps(summarise(made), indent=2))
    else:
        print_plan(summarise(made))
