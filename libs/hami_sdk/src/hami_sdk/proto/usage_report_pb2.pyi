from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class UsageReport(_message.Message):
    __slots__ = ("node", "cards", "forwarded")
    NODE_FIELD_NUMBER: _ClassVar[int]
    CARDS_FIELD_NUMBER: _ClassVar[int]
    FORWARDED_FIELD_NUMBER: _ClassVar[int]
    node: str
    cards: _containers.RepeatedCompositeFieldContainer[MeasuredCard]
    forwarded: bool
    def __init__(self, node: _Optional[str] = ..., cards: _Optional[_Iterable[_Union[MeasuredCard, _Mapping]]] = ..., forwarded: _Optional[bool] = ...) -> None: ...

class UsageReportReply(_message.Message):
    __slots__ = ("next_report_seconds",)
    NEXT_REPORT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    next_report_seconds: float
    def __init__(self, next_report_seconds: _Optional[float] = ...) -> None: ...

class MeasuredCard(_message.Message):
    __slots__ = ("id", "memory", "memory_used", "busy_percent", "pods", "foreign_memory", "foreign_processes", "unknown_memory", "is_partitioned", "is_exact")
    ID_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    MEMORY_USED_FIELD_NUMBER: _ClassVar[int]
    BUSY_PERCENT_FIELD_NUMBER: _ClassVar[int]
    PODS_FIELD_NUMBER: _ClassVar[int]
    FOREIGN_MEMORY_FIELD_NUMBER: _ClassVar[int]
    FOREIGN_PROCESSES_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_MEMORY_FIELD_NUMBER: _ClassVar[int]
    IS_PARTITIONED_FIELD_NUMBER: _ClassVar[int]
    IS_EXACT_FIELD_NUMBER: _ClassVar[int]
    id: str
    memory: int
    memory_used: int
    busy_percent: int
    pods: _containers.RepeatedCompositeFieldContainer[MeasuredPod]
    foreign_memory: int
    foreign_processes: str
    unknown_memory: int
    is_partitioned: bool
    is_exact: bool
    def __init__(self, id: _Optional[str] = ..., memory: _Optional[int] = ..., memory_used: _Optional[int] = ..., busy_percent: _Optional[int] = ..., pods: _Optional[_Iterable[_Union[MeasuredPod, _Mapping]]] = ..., foreign_memory: _Optional[int] = ..., foreign_processes: _Optional[str] = ..., unknown_memory: _Optional[int] = ..., is_partitioned: _Optional[bool] = ..., is_exact: _Optional[bool] = ...) -> None: ...

class MeasuredPod(_message.Message):
    __slots__ = ("uid", "namespace", "name", "memory", "busy_percent", "idle_seconds", "started_by_us", "has_share")
    UID_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    BUSY_PERCENT_FIELD_NUMBER: _ClassVar[int]
    IDLE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    STARTED_BY_US_FIELD_NUMBER: _ClassVar[int]
    HAS_SHARE_FIELD_NUMBER: _ClassVar[int]
    uid: str
    namespace: str
    name: str
    memory: int
    busy_percent: float
    idle_seconds: float
    started_by_us: bool
    has_share: bool
    def __init__(self, uid: _Optional[str] = ..., namespace: _Optional[str] = ..., name: _Optional[str] = ..., memory: _Optional[int] = ..., busy_percent: _Optional[float] = ..., idle_seconds: _Optional[float] = ..., started_by_us: _Optional[bool] = ..., has_share: _Optional[bool] = ...) -> None: ...
