"""Files that are no conf of dtrain's, or are far too deep."""

import pytest

from dtrain.config.load import Conf, load_job, make_job
from dtrain.errors import InputError
from tests.config.conftest import JOB

CAFFE = {
    "net": """name: "LeNet" input: "data"
        layer { name: "conv1" type: "Convolution" bottom: "data" top: "conv1" }""",
    "net of 2014": 'layers { bottom: "data" top: "ip" name: "ip" type: INNER_PRODUCT }',
    "solver": 'test_iter: 100\nbase_lr: 0.01\nlr_policy: "inv"\nnet: "lenet.prototxt"',
}
DEEP = "prefetch_conf { sublayers { " * 2500 + "} } " * 2500


@pytest.mark.parametrize("kind", CAFFE)
def test_a_prototxt_is_called_caffe_s_as_the_job_and_as_the_cluster(kind):
    file = Conf(CAFFE[kind], "a.prototxt")
    for files in ([file], [Conf(JOB, "job.conf"), file]):
        with pytest.raises(InputError, match=rf"a.prototxt:1: this is a Caffe {kind.split()[0]}, "):
            make_job(*files)


def test_one_of_caffe_s_fields_in_a_job_is_only_an_unknown_field():
    with pytest.raises(InputError, match='unknown field "max_iter"'):
        make_job(Conf(f"max_iter: 5 {JOB}", "job.conf"))


@pytest.mark.parametrize("brackets", ["{}", "<>"])
def test_5000_nested_blocks_are_refused_in_either_file(brackets):
    text = f"\nneuralnet {{ layer {{ {DEEP} }} }}".translate(str.maketrans("{}", brackets))
    file = Conf(text, "deep.conf")
    for files in ([file], [Conf(JOB, "job.conf"), file]):
        with pytest.raises(InputError, match=r"deep.conf:2: blocks nest more than 40 deep"):
            make_job(*files)


@pytest.mark.parametrize(
    "setting",
    [
        f"neuralnet.layer={{ {DEEP} }}",
        f"neuralnet.layer=< {DEEP} >",
        f'neuralnet.layer.conv1.name="a" {DEEP}',
        "neuralnet.layer[0]" + ".prefetch_conf.sublayers[0]" * 2500 + ".name=a",
    ],
    ids=["block", "angles", "after a value", "path"],
)
def test_a_deep_setting_is_refused_briefly(job_file, setting):
    with pytest.raises(InputError, match="more than 40") as caught:
        load_job(job_file, None, [setting])
    assert len(str(caught.value)) < 400


def test_escapes_that_are_not_utf_8_are_blamed_and_not_the_next_field():
    with pytest.raises(InputError, match=r'job.conf:2: the escapes in "caf\\351" do not make'):
        make_job(Conf(JOB.replace("lenet", r"caf\351"), "job.conf"))


def test_a_million_digits_in_a_setting_are_refused():
    with pytest.raises(InputError, match="expected a number, a name or text"):
        make_job(Conf(f"{JOB} [mine]: {'1' * 10**6}x", "job.conf"))
