from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Datum(_message.Message):
    __slots__ = ("channels", "height", "width", "data", "label", "float_data", "encoded", "target")
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    FLOAT_DATA_FIELD_NUMBER: _ClassVar[int]
    ENCODED_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    channels: int
    height: int
    width: int
    data: bytes
    label: int
    float_data: _containers.RepeatedScalarFieldContainer[float]
    encoded: bool
    target: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, channels: _Optional[int] = ..., height: _Optional[int] = ..., width: _Optional[int] = ..., data: _Optional[bytes] = ..., label: _Optional[int] = ..., float_data: _Optional[_Iterable[float]] = ..., encoded: _Optional[bool] = ..., target: _Optional[_Iterable[float]] = ...) -> None: ...

class RecordProto(_message.Message):
    __slots__ = ("shape", "label", "pixel", "data", "image", "target")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    PIXEL_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    shape: _containers.RepeatedScalarFieldContainer[int]
    label: int
    pixel: bytes
    data: _containers.RepeatedScalarFieldContainer[float]
    image: RecordProto
    target: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, shape: _Optional[_Iterable[int]] = ..., label: _Optional[int] = ..., pixel: _Optional[bytes] = ..., data: _Optional[_Iterable[float]] = ..., image: _Optional[_Union[RecordProto, _Mapping]] = ..., target: _Optional[_Iterable[float]] = ...) -> None: ...

class SingaCheckpoint(_message.Message):
    __slots__ = ("name", "blob")
    class Blob(_message.Message):
        __slots__ = ("shape", "data")
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        DATA_FIELD_NUMBER: _ClassVar[int]
        shape: _containers.RepeatedScalarFieldContainer[int]
        data: _containers.RepeatedScalarFieldContainer[float]
        def __init__(self, shape: _Optional[_Iterable[int]] = ..., data: _Optional[_Iterable[float]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    BLOB_FIELD_NUMBER: _ClassVar[int]
    name: _containers.RepeatedScalarFieldContainer[str]
    blob: _containers.RepeatedCompositeFieldContainer[SingaCheckpoint.Blob]
    def __init__(self, name: _Optional[_Iterable[str]] = ..., blob: _Optional[_Iterable[_Union[SingaCheckpoint.Blob, _Mapping]]] = ...) -> None: ...

class CaffeBlob(_message.Message):
    __slots__ = ("num", "channels", "height", "width", "data", "shape", "double_data")
    class Shape(_message.Message):
        __slots__ = ("dim",)
        DIM_FIELD_NUMBER: _ClassVar[int]
        dim: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, dim: _Optional[_Iterable[int]] = ...) -> None: ...
    NUM_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DOUBLE_DATA_FIELD_NUMBER: _ClassVar[int]
    num: int
    channels: int
    height: int
    width: int
    data: _containers.RepeatedScalarFieldContainer[float]
    shape: CaffeBlob.Shape
    double_data: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, num: _Optional[int] = ..., channels: _Optional[int] = ..., height: _Optional[int] = ..., width: _Optional[int] = ..., data: _Optional[_Iterable[float]] = ..., shape: _Optional[_Union[CaffeBlob.Shape, _Mapping]] = ..., double_data: _Optional[_Iterable[float]] = ...) -> None: ...

class CaffeModel(_message.Message):
    __slots__ = ("layers", "layer")
    class Layer(_message.Message):
        __slots__ = ("name", "type", "bottom", "top", "blobs")
        NAME_FIELD_NUMBER: _ClassVar[int]
        TYPE_FIELD_NUMBER: _ClassVar[int]
        BOTTOM_FIELD_NUMBER: _ClassVar[int]
        TOP_FIELD_NUMBER: _ClassVar[int]
        BLOBS_FIELD_NUMBER: _ClassVar[int]
        name: str
        type: str
        bottom: _containers.RepeatedScalarFieldContainer[str]
        top: _containers.RepeatedScalarFieldContainer[str]
        blobs: _containers.RepeatedCompositeFieldContainer[CaffeBlob]
        def __init__(self, name: _Optional[str] = ..., type: _Optional[str] = ..., bottom: _Optional[_Iterable[str]] = ..., top: _Optional[_Iterable[str]] = ..., blobs: _Optional[_Iterable[_Union[CaffeBlob, _Mapping]]] = ...) -> None: ...
    class V0Layer(_message.Message):
        __slots__ = ("name", "blobs")
        NAME_FIELD_NUMBER: _ClassVar[int]
        BLOBS_FIELD_NUMBER: _ClassVar[int]
        name: str
        blobs: _containers.RepeatedCompositeFieldContainer[CaffeBlob]
        def __init__(self, name: _Optional[str] = ..., blobs: _Optional[_Iterable[_Union[CaffeBlob, _Mapping]]] = ...) -> None: ...
    class V1Layer(_message.Message):
        __slots__ = ("layer", "name", "blobs")
        LAYER_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        BLOBS_FIELD_NUMBER: _ClassVar[int]
        layer: CaffeModel.V0Layer
        name: str
        blobs: _containers.RepeatedCompositeFieldContainer[CaffeBlob]
        def __init__(self, layer: _Optional[_Union[CaffeModel.V0Layer, _Mapping]] = ..., name: _Optional[str] = ..., blobs: _Optional[_Iterable[_Union[CaffeBlob, _Mapping]]] = ...) -> None: ...
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    LAYER_FIELD_NUMBER: _ClassVar[int]
    layers: _containers.RepeatedCompositeFieldContainer[CaffeModel.V1Layer]
    layer: _containers.RepeatedCompositeFieldContainer[CaffeModel.Layer]
    def __init__(self, layers: _Optional[_Iterable[_Union[CaffeModel.V1Layer, _Mapping]]] = ..., layer: _Optional[_Iterable[_Union[CaffeModel.Layer, _Mapping]]] = ...) -> None: ...
