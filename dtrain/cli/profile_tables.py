from dtrain.cli.tables import print_table
from dtrain.ps.topology import SERVER, WORKER
from dtrain.workspace.profiles import Profiles


def print_profiles(profiles: Profiles) -> None:
    for role in WORKER, SERVER:
        processes, rows = profiles.table(role)
        if processes:
            print_table(
                ["ms a step", ""],
                [*map(str, processes), "mean CPU"],
                ([r.kind, r.name, *(f"{ms:.3f}" for ms in (*r.elapsed, r.cpu))] for r in rows),
            )
