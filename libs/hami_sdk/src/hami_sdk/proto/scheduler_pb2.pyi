from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class PodRef(_message.Message):
    __slots__ = ("namespace", "name", "uid")
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    namespace: str
    name: str
    uid: str
    def __init__(self, namespace: _Optional[str] = ..., name: _Optional[str] = ..., uid: _Optional[str] = ...) -> None: ...

class CheckQuotaRequest(_message.Message):
    __slots__ = ("pod",)
    POD_FIELD_NUMBER: _ClassVar[int]
    pod: bytes
    def __init__(self, pod: _Optional[bytes] = ...) -> None: ...

class CheckQuotaReply(_message.Message):
    __slots__ = ("excess",)
    EXCESS_FIELD_NUMBER: _ClassVar[int]
    excess: str
    def __init__(self, excess: _Optional[str] = ...) -> None: ...

class FilterRequest(_message.Message):
    __slots__ = ("pod", "nodes")
    POD_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    pod: bytes
    nodes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, pod: _Optional[bytes] = ..., nodes: _Optional[_Iterable[str]] = ...) -> None: ...

class FilterReply(_message.Message):
    __slots__ = ("result",)
    RESULT_FIELD_NUMBER: _ClassVar[int]
    result: bytes
    def __init__(self, result: _Optional[bytes] = ...) -> None: ...

class PreemptRequest(_message.Message):
    __slots__ = ("arguments",)
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    arguments: bytes
    def __init__(self, arguments: _Optional[bytes] = ...) -> None: ...

class PreemptReply(_message.Message):
    __slots__ = ("result",)
    RESULT_FIELD_NUMBER: _ClassVar[int]
    result: bytes
    def __init__(self, result: _Optional[bytes] = ...) -> None: ...

class ClaimRequest(_message.Message):
    __slots__ = ("pod", "node", "locks_held", "reread", "forwarded")
    POD_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    LOCKS_HELD_FIELD_NUMBER: _ClassVar[int]
    REREAD_FIELD_NUMBER: _ClassVar[int]
    FORWARDED_FIELD_NUMBER: _ClassVar[int]
    pod: PodRef
    node: str
    locks_held: _containers.RepeatedScalarFieldContainer[str]
    reread: bool
    forwarded: bool
    def __init__(self, pod: _Optional[_Union[PodRef, _Mapping]] = ..., node: _Optional[str] = ..., locks_held: _Optional[_Iterable[str]] = ..., reread: _Optional[bool] = ..., forwarded: _Optional[bool] = ...) -> None: ...

class ClaimReply(_message.Message):
    __slots__ = ("locks_needed", "resource_version", "annotations", "already_bound", "traceparent", "assembling")
    class AnnotationsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    LOCKS_NEEDED_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_VERSION_FIELD_NUMBER: _ClassVar[int]
    ANNOTATIONS_FIELD_NUMBER: _ClassVar[int]
    ALREADY_BOUND_FIELD_NUMBER: _ClassVar[int]
    TRACEPARENT_FIELD_NUMBER: _ClassVar[int]
    ASSEMBLING_FIELD_NUMBER: _ClassVar[int]
    locks_needed: _containers.RepeatedScalarFieldContainer[str]
    resource_version: str
    annotations: _containers.ScalarMap[str, str]
    already_bound: bool
    traceparent: str
    assembling: bool
    def __init__(self, locks_needed: _Optional[_Iterable[str]] = ..., resource_version: _Optional[str] = ..., annotations: _Optional[_Mapping[str, str]] = ..., already_bound: _Optional[bool] = ..., traceparent: _Optional[str] = ..., assembling: _Optional[bool] = ...) -> None: ...

class AbandonRequest(_message.Message):
    __slots__ = ("pod", "forwarded")
    POD_FIELD_NUMBER: _ClassVar[int]
    FORWARDED_FIELD_NUMBER: _ClassVar[int]
    pod: PodRef
    forwarded: bool
    def __init__(self, pod: _Optional[_Union[PodRef, _Mapping]] = ..., forwarded: _Optional[bool] = ...) -> None: ...

class AbandonReply(_message.Message):
    __slots__ = ("bound_to",)
    BOUND_TO_FIELD_NUMBER: _ClassVar[int]
    bound_to: str
    def __init__(self, bound_to: _Optional[str] = ...) -> None: ...
