from google.protobuf import text_format

from dtrain.config.differences import differences
from dtrain.proto.job_pb2 import JobProto


def between(old, new):
    return list(differences(*(text_format.Parse(text, JobProto()) for text in (old, new))))


def test_fields_are_named_as_settings_name_them():
    layers = (
        'neuralnet {{ layer {{ name: "a" {} }} layer {{ name: "d" }} layer {{ name: "d" {} }} }}'
    )
    old = layers.format("dropout_conf { dropout_ratio: 0.1 }", "") + 'user_code: ["x.py"]'
    new = layers.format("dropout_conf { dropout_ratio: 0.3 }", "include: kTest") + "seed: 0"
    assert between(old, new) == [
        "neuralnet.layer.a.dropout_conf.dropout_ratio: 0.1 -> 0.3",
        "neuralnet.layer[2].include: [] -> [kTest]",
        "seed: (not set) -> 0",
        'user_code: ["x.py"] -> []',
    ]
    assert between(old, old) == []


def test_blocks_that_come_go_or_move_are_named():
    def net(*names):
        return "neuralnet {" + "".join(f'layer {{ name: "{name}" }}' for name in names) + "}"

    assert between(net("a", "b"), net("a", "c")) == [
        "neuralnet.layer.b: removed",
        "neuralnet.layer.c: added",
    ]
    assert between(net("a", "b"), net("b", "a")) == ["neuralnet.layer: in another order"]
    assert between("", "early_stopping {}") == ["early_stopping: (not set) -> {}"]
