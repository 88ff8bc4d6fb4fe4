"""Small jobs on arrays, and user code for them."""

import textwrap

import numpy as np

from tests.jobs import CLASSES, IMAGE, job_text, layer, linear


def memory(shape=IMAGE, rest=""):
    conf = f"store_conf {{ shape: {list(shape)} batchsize: 10 {rest} }}"
    return layer("data", "kMemoryData", rest=conf)


def around(middle, source=None, rest="train_steps: 6"):
    """A classifier with the layer "mine" between a convolution and an inner product."""
    return job_text(
        (source or memory())
        + layer("conv", "kConvolution", "data", "convolution_conf { num_filters: 4 }")
        + middle
        + linear("fc", "mine", CLASSES)
        + layer("loss", "kSoftmaxLoss", "fc data"),
        rest,
    )


def user_code(folder, source, name="mine.py"):
    """The line of a job that names a file with this source."""
    header = "import numpy as np\nimport dtrain\n"
    (folder / name).write_text(header + textwrap.dedent(source))
    return f'user_code: "{folder / name}"\n'


def batch(rows, shape=IMAGE, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, *shape)).astype("f4"), rng.integers(CLASSES, size=rows)


def assert_meets_finite_differences(net, x, y, nudge=1e-2):
    net.forward(x, y)
    gradients, rng = net.backward(), np.random.default_rng(1)
    for name, gradient in gradients.items():
        value, direction = net.params[name], rng.normal(size=gradient.shape)
        direction *= nudge / np.linalg.norm(direction)
        losses = []
        for sign in 1, -1:
            net.params[name] = value + sign * direction
            net.forward(x, y)
            losses.append(net.loss)
        net.params[name] = value
        change = (losses[0] - losses[1]) / 2
        np.testing.assert_allclose((gradient * direction).sum(), change, 2e-2, 2e-6, err_msg=name)
