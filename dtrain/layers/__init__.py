"""The layers. Importing a module here registers its types."""

from dtrain.layers import (  # noqa: F401
    activation,
    connection,
    convolution,
    dropout,
    inner_product,
    inputs,
    loss,
    normalisation,
    pooling,
    store_input,
)
