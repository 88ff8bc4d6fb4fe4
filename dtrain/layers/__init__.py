"""The layers. Importing a module here registers its types."""

from dtrain.layers import (  # noqa: F401
    activation,
    arithmetic,
    batch_norm,
    connection,
    convolution,
    dropout,
    dummy,
    gru,
    ids,
    im2col,
    inner_product,
    inputs,
    loss,
    normalisation,
    output,
    pooling,
    rbm,
    store_input,
    text,
)
