"""Sends the rows of output layers to the launcher, as the entries of their files."""

from collections.abc import Sequence

from dtrain.comm.control import Control
from dtrain.data.formats.kvfile import entry
from dtrain.kernels.protocol import Array
from dtrain.layers.output import CSVOutput
from dtrain.net.graph import BatchSizes
from dtrain.net.run.neural_net import NeuralNet
from dtrain.proto.control_pb2 import Envelope, OutputRows
from dtrain.proto.records_pb2 import RecordProto

Row = tuple[int, list[float], int | None]  # Its place in the batch, its values and its label.


def send_outputs(control: Control, net: NeuralNet, sizes: BatchSizes, batch: int) -> None:
    """Call it after a pass. `batch` counts the passes that come before it in the file."""
    graph = net.net.graph
    for layer, contexts in net.output_contexts(sizes).items():
        rows = sorted(row for c in contexts if c.output for row in _rows(c.rows[0], *c.output))
        first = batch * graph.rows_read(layer.name)
        data = _lines(rows) if isinstance(layer, CSVOutput) else _records(rows, first)
        entries = OutputRows(phase=graph.phase, layer=layer.name, batch=batch)
        control.send(Envelope(output_rows=entries), [memoryview(data)])


def _rows(places: Array, values: Array, labels: Array | None) -> list[Row]:
    listed = [None] * len(places) if labels is None else labels.tolist()
    return list(zip(places.tolist(), values.tolist(), listed, strict=True))


def _lines(rows: Sequence[Row]) -> bytes:
    form = ",".join(["%.6f"] * len(rows[0][1]) if rows else []) + "\n"
    return "".join(
        ("" if label is None else f"{label},") + form % tuple(values) for _, values, label in rows
    ).encode()


def _records(rows: Sequence[Row], first: int) -> bytes:
    return b"".join(
        entry(b"%d" % (first + place), RecordProto(data=values, label=label).SerializeToString())
        for place, values, label in rows
    )
