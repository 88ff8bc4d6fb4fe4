from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table


def print_table(
    texts: Sequence[str], figures: Sequence[str], rows: Iterable[Sequence[str]]
) -> None:
    columns = [Column(text, overflow="fold") for text in texts]
    columns += [Column(figure, justify="right", overflow="fold") for figure in figures]
    table = Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000  # Nothing is cut off in a file.
    console.print(table)
    console.line()
