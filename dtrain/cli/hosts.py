"""The `hosts` commands, which take a cluster."""

from pathlib import Path

import click

from dtrain.errors import InputError

takes_cluster = click.argument("cluster", type=click.Path(path_type=Path))


@click.group()
def hosts() -> None:
    """Prepare and examine a cluster's hosts.

    \b
    Example:
      dtrain hosts setup cluster.conf && dtrain hosts check cluster.conf
    """


@hosts.command()
@takes_cluster
@click.option(
    "--extra",
    "extras",
    multiple=True,
    metavar="NAME",
    help="Also install this extra of dtrain, such as gpu. Repeatable.",
)
@click.option(
    "--requirements",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Also install what this pip requirements file names. Repeatable.",
)
def setup(cluster: Path, extras: tuple[str, ...], requirements: tuple[Path, ...]) -> None:
    """Install this very dtrain on each host. A host needs only Python and sshd.

    \b
    Example:
      dtrain hosts setup cluster.conf --extra gpu --requirements requirements.txt
    """
    from dtrain.config.load import load_cluster
    from dtrain.hosts.setup import install_everywhere

    install_everywhere(load_cluster(cluster), click.echo, extras, requirements)


@hosts.command()
@takes_cluster
def check(cluster: Path) -> None:
    """Show each host's versions, cores, memory and link speed.

    \b
    Example:
      dtrain hosts check cluster.conf
    """
    from dtrain.cli.tables import print_table
    from dtrain.config.load import load_cluster
    from dtrain.hosts.check import inspect_hosts

    reports, problems = inspect_hosts(load_cluster(cluster))
    rows = [
        (
            report.name,
            report.address,
            report.hello.version,
            report.hello.python,
            str(report.cores),
            f"{report.hello.memory_bytes / 1e9:.1f}",
            report.peer and f"{report.bytes_per_second * 8e-9:.2f} to {report.peer}",
        )
        for report in reports
    ]
    if rows:
        print_table(("host", "address", "dtrain", "Python"), ("cores", "GB", "Gbit/s"), rows)
    if problems:
        raise InputError("\n".join(problems))
