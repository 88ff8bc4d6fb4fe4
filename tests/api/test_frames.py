"""The columns of data frames are matched by name."""

import numpy as np
import pytest

import dtrain
from dtrain.errors import InputError
from tests.api.nets import memory
from tests.clicks import SITE_NAMES, click_job, write_clicks
from tests.jobs import job_text, layer, linear

X = np.random.default_rng(0).normal(size=(20, 3)).round(3)
Y = np.where(X[:, 0] > 0, "up", "down")
COLUMNS = {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2]}
HEAD = linear("fc", "data", 2) + layer("loss", "kSoftmaxLoss", "fc data")


@pytest.fixture
def pandas():
    return pytest.importorskip("pandas")


@pytest.fixture(params=["pandas.DataFrame", "polars.DataFrame", "pyarrow.table"])
def frame(request):
    module, name = request.param.split(".")
    make = getattr(pytest.importorskip(module), name)
    columns = COLUMNS | {"label": Y, "note": ["x"] * 20, "new": X[:, 0], "B": X[:, 1]}
    return lambda names: make({name: list(columns[name]) for name in names.split()})


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    """Its test data has the columns in another order than its training data."""
    folder, layers = tmp_path_factory.mktemp("frames"), ""
    for phase, order in ("kTrain", "abc"), ("kTest", "cab"):
        rows = zip(*(COLUMNS[name] for name in order), Y, strict=True)
        lines = [f"note,{','.join(order)},label", *(f"x,{','.join(map(str, r))}" for r in rows)]
        (folder / phase).write_text("\n".join(lines))
        conf = f'path: "{folder / phase}" batchsize: 10 ignore_column: "note"'
        layers += layer("data", "kCSVInput", rest=f"include: {phase} store_conf {{ {conf} }}")
    return dtrain.Net(job_text(layers + HEAD))


@pytest.mark.parametrize("names", ["a b c", "c a b", "label c note B a"])
def test_columns_may_come_in_any_order(net, frame, names):
    np.testing.assert_array_equal(net.predict(frame(names)), net.predict(X))
    np.testing.assert_array_equal(net.forward(frame(names), Y), net.forward(X, Y))
    assert net.evaluate(frame(names), Y) == net.evaluate(X, Y)


def test_a_frame_may_hold_its_labels(net, frame):
    assert net.evaluate(frame("label c b a")) == net.evaluate(X, Y)


def test_missing_and_unknown_columns_are_refused_by_name(net, frame):
    with pytest.raises(InputError, match='lacks the column "b"'):
        net.predict(frame("a new c"))
    with pytest.raises(InputError, match=r'not trained on .* "note", "new"'):
        net.predict(frame("a b c note new"))


def test_numbered_columns_are_taken_in_order(net, pandas):
    np.testing.assert_array_equal(net.predict(pandas.DataFrame(X)), net.predict(X))


def test_unclear_columns_are_refused(net, pandas):
    with pytest.raises(InputError, match='several columns are named "a"'):
        net.predict(pandas.DataFrame(np.ones((1, 4)), columns=list("abca")))
    with pytest.raises(InputError, match='column "b" is not all numbers'):
        net.predict(pandas.DataFrame({"a": [1], "b": ["one"], "c": [1]}))


def test_id_columns_are_matched_too(tmp_path, pandas):
    for name in "train", "test":
        write_clicks(tmp_path / f"{name}.csv", 23, 0)
    net = dtrain.Net(click_job(tmp_path))
    given = pandas.DataFrame({"hour": [3.5, 20], "site": [SITE_NAMES[1], None], "user": [7, 757]})
    expected = net.predict([[7, 3.5, SITE_NAMES[1]], [757, 20, ""]])
    np.testing.assert_array_equal(net.predict(given), expected)


def test_a_launch_remembers_the_names(tmp_path, pandas):
    table = pandas.DataFrame(COLUMNS | {"p": X[:, 0] * 2, "q": -X[:, 1]})
    head = linear("fc", "data", 2) + layer("loss", "kEuclideanLoss", "fc data")
    run = dtrain.launch(
        job_text(memory([3]) + head),
        data=(table[["a", "b", "c"]], table[["p", "q"]]),
        test_data=(table[["c", "a", "b"]], table[["q", "p"]]),
        workspace=tmp_path / "run",
        quiet=True,
    )
    net = dtrain.load(run.workspace)
    expected = net.predict(X)
    table[["q", "b", "c", "a"]].to_csv(tmp_path / "new.csv", index=False)
    for given in table[["c", "b", "a"]], table, tmp_path / "new.csv":
        np.testing.assert_array_equal(net.predict(given), expected)
    loss = net.evaluate(X, table[["p", "q"]].to_numpy())["loss"]
    assert run.metrics["test"]["loss"] == pytest.approx(loss, rel=1e-5)
    assert net.evaluate(table[["b", "a", "c"]], table[["q", "p"]])["loss"] == loss
    with pytest.raises(InputError, match='not trained on the frame\'s column "d"'):
        net.predict(table.assign(d=1))
