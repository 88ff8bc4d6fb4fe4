import math

import numpy as np
import pytest
from google.protobuf.text_format import Parse

from dtrain.errors import InputError
from dtrain.optim.initialisers import check_init, initialise
from dtrain.proto.updater_pb2 import InitMethod, ParamGenProto

SHAPE = (400, 3, 5, 5)
SIZE = math.prod(SHAPE)

# The mean and standard deviation of -2 * N(1, 3), -2 * U(1, 7) and so on, with r = 400, c = 75.
MOMENTS = {
    "kConstant": (-2, 0),
    "kGaussian": (-2, 6),
    "kUniform": (-8, 12**0.5),
    "kGaussianSqrtFanIn": (-2 / 75**0.5, 6 / 75**0.5),
    "kUniformSqrtFanIn": (-8 / 5, 12**0.5 / 5),
    "kUniformSqrtFanInOut": (-8 / 475**0.5, 12**0.5 / 475**0.5),
    "kKaiming": (0, 2 * (2 / 75) ** 0.5),
}


def draw(kernels, kind, start=0, stop=SIZE, key=2**64 - 1):
    init = ParamGenProto(type=kind, value=-2, mean=1, std=3, low=1, high=7)
    check_init(init, SHAPE)
    out = np.full(stop - start, np.nan, np.float32)
    initialise(kernels, out, init, SHAPE, key, start)
    return out


@pytest.mark.parametrize("kind", sorted(set(InitMethod.keys()) - {"kUserInit"}))
def test_values_have_the_documented_distribution(kernels, kind):
    values, (mean, std) = draw(kernels, kind).astype(np.float64), MOMENTS[kind]
    assert abs(values.mean() - mean) <= 5 * std / SIZE**0.5
    assert values.std() == pytest.approx(std, rel=0.02)
    widest = np.abs(values - mean).max()
    assert widest <= 1.001 * 3**0.5 * std if "Uniform" in kind else widest >= 3 * std


@pytest.mark.parametrize("kind", sorted(set(InitMethod.keys()) - {"kUserInit"}))
def test_any_cut_into_chunks_gives_the_same_bits(kernels, kind):
    chunks = [draw(kernels, kind, *span) for span in [(0, 1), (1, 1), (1, 778), (778, SIZE)]]
    np.testing.assert_array_equal(np.concatenate(chunks), draw(kernels, kind))


def test_another_key_gives_other_values(kernels):
    first, second = (draw(kernels, "kKaiming", key=key) for key in (1, 2))
    assert abs(np.corrcoef(first, second)[0, 1]) < 5 / SIZE**0.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("type: kKaiming", r"kKaiming needs a weight .* shape \[10\]"),
        ("type: kUniformSqrtFanInOut", "needs a weight"),
        ("type: kGaussian std: -1", "init.std must be 0 or more"),
        ("type: kUniform low: 2", r"init.low \(2\) must not be above init.high \(1\)"),
        ("type: kConstant value: inf", "init.value must be a finite"),
    ],
)
def test_a_bad_init_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        check_init(Parse(text, ParamGenProto()), (10,))
