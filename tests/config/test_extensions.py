import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dtrain.config.load import job_text
from dtrain.config.notices import notices
from dtrain.config.settings import apply_setting
from dtrain.errors import InputError
from dtrain.proto import layer_pb2
from dtrain.user.code import read_settings
from tests.jobs import parse_job


def job_with(fields):
    layer = f'layer {{ name: "a" include: [kTrain] srclayers: ["[b] {{"] {fields} }}'
    return parse_job(f"train_steps: 1 # [not] {{ this\nneuralnet {{ {layer} }}", "job.conf")


def test_a_block_becomes_typed_settings_that_survive_printing():
    job = job_with(
        r"""type: kReLU user_type: "kMine"
        [singa.mine_conf] {
          width: 3 rate: 5e-1f, on: true; mode: MAX  # a comment }
          text: "é \"q\" \\" size: [1, -2] step: 1 step: 2 inner { deep: 'x' }
        }
        [other]: < low: -inf > [lone]: 4"""
    )
    for found in job, parse_job(job_text(job), "printed"):
        (layer,) = found.neuralnet.layer
        assert (layer.type, list(layer.srclayers)) == (layer_pb2.kUserLayer, ["[b] {"])
        assert read_settings(layer.setting) == {
            "width": 3,
            "rate": 0.5,
            "on": True,
            "mode": "MAX",
            "text": 'é "q" \\',
            "size": [1, -2],
            "step": [1, 2],
            "inner": {"deep": "x"},
            "low": float("-inf"),
            "lone": 4,
        }
    apply_setting(job, "neuralnet.layer.a.setting.width.value=9")
    assert read_settings(job.neuralnet.layer[0].setting)["width"] == 9


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("[c] {\n a: 1\n }\n nope: 1", ':5: unknown field "nope"'),
        ("[c] {\n a 1 }", ':3: expected ":" after a'),
        ("[c] { a: }", ":2: expected a number"),
        ('[c] { a: "open }', ":2: the text .* lacks its closing quote"),
        ("[c] { a { b { c {", ":2: the file ends inside"),
        ("[c] { a: " + "[" * 5000, ":2: settings nest"),
    ],
    ids=range(6),
)
def test_mistakes_name_their_line(fields, message):
    with pytest.raises(InputError, match=f"job.conf{message}"):
        job_with(fields)


def test_settings_that_nothing_reads_get_a_notice():
    assert notices(job_with("type: kReLU [c] { a: 1 }")) == [
        'the setting "a" of layer "a" has no effect: it has no user_type.'
    ]


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"[]{}<>:,;\"'\\\n-", "[c]", "a", "1", "1e", '"\\xff"', "é"])))
def test_any_text_in_a_block_is_read_or_refused(tokens):
    with contextlib.suppress(InputError):
        read_settings(job_with(f"[c] {{ {' '.join(tokens)} }}").neuralnet.layer[0].setting)
