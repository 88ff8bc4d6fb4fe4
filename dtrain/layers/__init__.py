"""The layers. Importing a module here registers its types."""

from dtrain.layers import (  # noqa: F401
    activation,
    arithmetic,
    batch_norm,
    connection,
    convolution,
    dropout,
    dummy,
    im2col,
    inner_product,
    inputs,
    loss,
    normalisation,
    output,
    pooling,
    store_input,
)
