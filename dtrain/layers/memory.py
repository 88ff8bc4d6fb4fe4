"""The input layer for arrays that a Python program holds."""

from functools import cached_property

from dtrain.data.dataset_info import Store
from dtrain.errors import InputError
from dtrain.layers.base import register
from dtrain.layers.store_input import StoreInput


@register("kMemoryData")
class MemoryData(StoreInput):
    """A net in this process feeds it; `dtrain.launch` writes the arrays out and sets its path."""

    @cached_property
    def store(self) -> Store:
        if not self.conf.store_conf.path:
            raise InputError(
                "a kMemoryData takes arrays from Python. Give them to the net, or to "
                "dtrain.launch as data=(records, labels). To read a file, use kRecordInput."
            )
        return super().store
