"""The `dtrain` command. Each command imports what it needs, so that the others start fast."""

import io
import os
import sys
from pathlib import Path

import click

from dtrain.cli import completion, data, generate, hosts, init, jobs, models, reports, runs
from dtrain.errors import DtrainError
from dtrain.version import VERSION

INTERRUPTED = 130


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="dtrain")
def dtrain() -> None:
    """Train a neural net across worker and server processes.

    \b
    Example:
      dtrain init demo && cd demo && dtrain launch cluster.conf job.conf
    """


for command in (
    init.init,
    data.data,
    hosts.hosts,
    jobs.launch,
    jobs.resume,
    jobs.plan,
    runs.status,
    runs.stop,
    reports.report,
    reports.tensorboard,
    models.evaluate,
    models.predict,
    models.export,
    generate.generate,
    completion.completion,
):
    dtrain.add_command(command)


def _prepare_streams() -> None:
    """A closed stream becomes /dev/null, so that no file that is opened later takes its place."""
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            stream = Path(os.devnull).open(mode)  # noqa: SIM115 - it lasts as long as the process
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="surrogateescape")  # A path is printed as the bytes it is.


def main() -> None:
    _prepare_streams()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's threads would only idle.
    try:
        sys.exit(dtrain(prog_name="dtrain", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(INTERRUPTED)
    except DtrainError as error:
        click.echo(f"error: {error}", err=True)
        sys.exit(error.exit_code)
    except OSError as error:
        click.echo(f"error: {error}", err=True)
        sys.exit(1)
