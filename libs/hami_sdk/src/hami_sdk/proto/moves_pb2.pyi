from hami_sdk.proto import insight_pb2 as _insight_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class MovesRequest(_message.Message):
    __slots__ = ("inquiry", "node", "card_ids", "nodes_only")
    INQUIRY_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    CARD_IDS_FIELD_NUMBER: _ClassVar[int]
    NODES_ONLY_FIELD_NUMBER: _ClassVar[int]
    inquiry: _insight_pb2.Inquiry
    node: str
    card_ids: _containers.RepeatedScalarFieldContainer[str]
    nodes_only: bool
    def __init__(self, inquiry: _Optional[_Union[_insight_pb2.Inquiry, _Mapping]] = ..., node: _Optional[str] = ..., card_ids: _Optional[_Iterable[str]] = ..., nodes_only: _Optional[bool] = ...) -> None: ...

class MovesQuery(_message.Message):
    __slots__ = ("inquiry", "id")
    INQUIRY_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    inquiry: _insight_pb2.Inquiry
    id: str
    def __init__(self, inquiry: _Optional[_Union[_insight_pb2.Inquiry, _Mapping]] = ..., id: _Optional[str] = ...) -> None: ...

class MovePlan(_message.Message):
    __slots__ = ("id", "moves", "nodes", "cards", "staying", "all_staying", "partial", "stopped", "inherited")
    class Move(_message.Message):
        __slots__ = ("namespace", "name", "from_node", "to_node", "from_cards", "to_cards", "phase", "detail", "replacement", "uid")
        NAMESPACE_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        FROM_NODE_FIELD_NUMBER: _ClassVar[int]
        TO_NODE_FIELD_NUMBER: _ClassVar[int]
        FROM_CARDS_FIELD_NUMBER: _ClassVar[int]
        TO_CARDS_FIELD_NUMBER: _ClassVar[int]
        PHASE_FIELD_NUMBER: _ClassVar[int]
        DETAIL_FIELD_NUMBER: _ClassVar[int]
        REPLACEMENT_FIELD_NUMBER: _ClassVar[int]
        UID_FIELD_NUMBER: _ClassVar[int]
        namespace: str
        name: str
        from_node: str
        to_node: str
        from_cards: _containers.RepeatedScalarFieldContainer[int]
        to_cards: _containers.RepeatedScalarFieldContainer[int]
        phase: str
        detail: str
        replacement: str
        uid: str
        def __init__(self, namespace: _Optional[str] = ..., name: _Optional[str] = ..., from_node: _Optional[str] = ..., to_node: _Optional[str] = ..., from_cards: _Optional[_Iterable[int]] = ..., to_cards: _Optional[_Iterable[int]] = ..., phase: _Optional[str] = ..., detail: _Optional[str] = ..., replacement: _Optional[str] = ..., uid: _Optional[str] = ...) -> None: ...
    class Staying(_message.Message):
        __slots__ = ("namespace", "name", "node", "reason", "is_leaving")
        NAMESPACE_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        NODE_FIELD_NUMBER: _ClassVar[int]
        REASON_FIELD_NUMBER: _ClassVar[int]
        IS_LEAVING_FIELD_NUMBER: _ClassVar[int]
        namespace: str
        name: str
        node: str
        reason: str
        is_leaving: bool
        def __init__(self, namespace: _Optional[str] = ..., name: _Optional[str] = ..., node: _Optional[str] = ..., reason: _Optional[str] = ..., is_leaving: _Optional[bool] = ...) -> None: ...
    class Card(_message.Message):
        __slots__ = ("node", "index", "id")
        NODE_FIELD_NUMBER: _ClassVar[int]
        INDEX_FIELD_NUMBER: _ClassVar[int]
        ID_FIELD_NUMBER: _ClassVar[int]
        node: str
        index: int
        id: str
        def __init__(self, node: _Optional[str] = ..., index: _Optional[int] = ..., id: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    MOVES_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    CARDS_FIELD_NUMBER: _ClassVar[int]
    STAYING_FIELD_NUMBER: _ClassVar[int]
    ALL_STAYING_FIELD_NUMBER: _ClassVar[int]
    PARTIAL_FIELD_NUMBER: _ClassVar[int]
    STOPPED_FIELD_NUMBER: _ClassVar[int]
    INHERITED_FIELD_NUMBER: _ClassVar[int]
    id: str
    moves: _containers.RepeatedCompositeFieldContainer[MovePlan.Move]
    nodes: _containers.RepeatedScalarFieldContainer[str]
    cards: _containers.RepeatedCompositeFieldContainer[MovePlan.Card]
    staying: _containers.RepeatedCompositeFieldContainer[MovePlan.Staying]
    all_staying: int
    partial: bool
    stopped: str
    inherited: bool
    def __init__(self, id: _Optional[str] = ..., moves: _Optional[_Iterable[_Union[MovePlan.Move, _Mapping]]] = ..., nodes: _Optional[_Iterable[str]] = ..., cards: _Optional[_Iterable[_Union[MovePlan.Card, _Mapping]]] = ..., staying: _Optional[_Iterable[_Union[MovePlan.Staying, _Mapping]]] = ..., all_staying: _Optional[int] = ..., partial: _Optional[bool] = ..., stopped: _Optional[str] = ..., inherited: _Optional[bool] = ...) -> None: ...
