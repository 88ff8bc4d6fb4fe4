"""A residual net, composed in Python and trained on arrays by two workers.

python conf/memory_data.py
"""

import numpy as np

import dtrain
from dtrain import nn


def stripes(count, seed):
    """Noisy 16x16 images, whose stripes lie in one of two directions."""
    random = np.random.default_rng(seed)
    upright = random.random(count) < 0.5
    waves = np.sin(np.arange(16) + random.uniform(0, 7, (count, 1)))
    images = np.where(upright[:, None, None], waves[:, None, :], waves[:, :, None])
    return images + random.normal(0, 2, images.shape), np.where(upright, "upright", "level")


def block(x, filters):
    y = nn.relu(nn.batch_norm(nn.conv(x, filters, pad=1, bias=False)))
    return nn.relu(x + nn.batch_norm(nn.conv(y, filters, pad=1, bias=False)))


x = nn.conv(nn.input((1, 16, 16), batchsize=32), 16, pad=1)
for _ in range(2):
    x = block(x, 16)
loss = nn.softmax_loss(nn.linear(nn.global_avg_pool(x), 2))
job = nn.Job(loss, name="stripes", train_steps=200, updater={"momentum": 0.9})

run = dtrain.launch(
    {"nworkers_per_group": 2}, job, data=stripes(2000, 0), test_data=stripes(500, 1)
)
images, directions = stripes(3, 2)
for direction, chances in zip(directions, run.model.predict(images), strict=True):
    print(direction, dict(zip(run.model.classes, chances.tolist(), strict=True)))
