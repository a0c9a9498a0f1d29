from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Inquiry(_message.Message):
    __slots__ = ("namespace", "viewer", "local")
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    VIEWER_FIELD_NUMBER: _ClassVar[int]
    LOCAL_FIELD_NUMBER: _ClassVar[int]
    namespace: str
    viewer: Viewer
    local: bool
    def __init__(self, namespace: _Optional[str] = ..., viewer: _Optional[_Union[Viewer, _Mapping]] = ..., local: _Optional[bool] = ...) -> None: ...

class Viewer(_message.Message):
    __slots__ = ("user", "groups", "extra")
    class Values(_message.Message):
        __slots__ = ("values",)
        VALUES_FIELD_NUMBER: _ClassVar[int]
        values: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, values: _Optional[_Iterable[str]] = ...) -> None: ...
    class ExtraEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Viewer.Values
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Viewer.Values, _Mapping]] = ...) -> None: ...
    USER_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    EXTRA_FIELD_NUMBER: _ClassVar[int]
    user: str
    groups: _containers.RepeatedScalarFieldContainer[str]
    extra: _containers.MessageMap[str, Viewer.Values]
    def __init__(self, user: _Optional[str] = ..., groups: _Optional[_Iterable[str]] = ..., extra: _Optional[_Mapping[str, Viewer.Values]] = ...) -> None: ...

class ListRequest(_message.Message):
    __slots__ = ("inquiry", "search")
    INQUIRY_FIELD_NUMBER: _ClassVar[int]
    SEARCH_FIELD_NUMBER: _ClassVar[int]
    inquiry: Inquiry
    search: str
    def __init__(self, inquiry: _Optional[_Union[Inquiry, _Mapping]] = ..., search: _Optional[str] = ...) -> None: ...

class ExplainRequest(_message.Message):
    __slots__ = ("inquiry", "name", "kind")
    INQUIRY_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    inquiry: Inquiry
    name: str
    kind: str
    def __init__(self, inquiry: _Optional[_Union[Inquiry, _Mapping]] = ..., name: _Optional[str] = ..., kind: _Optional[str] = ...) -> None: ...

class CheckRequest(_message.Message):
    __slots__ = ("inquiry", "pod", "replicas", "gang")
    class Template(_message.Message):
        __slots__ = ("pod", "replicas")
        POD_FIELD_NUMBER: _ClassVar[int]
        REPLICAS_FIELD_NUMBER: _ClassVar[int]
        pod: bytes
        replicas: int
        def __init__(self, pod: _Optional[bytes] = ..., replicas: _Optional[int] = ...) -> None: ...
    INQUIRY_FIELD_NUMBER: _ClassVar[int]
    POD_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    GANG_FIELD_NUMBER: _ClassVar[int]
    inquiry: Inquiry
    pod: bytes
    replicas: int
    gang: _containers.RepeatedCompositeFieldContainer[CheckRequest.Template]
    def __init__(self, inquiry: _Optional[_Union[Inquiry, _Mapping]] = ..., pod: _Optional[bytes] = ..., replicas: _Optional[int] = ..., gang: _Optional[_Iterable[_Union[CheckRequest.Template, _Mapping]]] = ...) -> None: ...

class Explanation(_message.Message):
    __slots__ = ("namespace", "name", "state", "summary", "node", "why_node", "wanted", "granted", "obstacles", "ruled_out", "nearest", "quota", "remedies", "notes", "warnings", "partial", "kind", "pods")
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    WHY_NODE_FIELD_NUMBER: _ClassVar[int]
    WANTED_FIELD_NUMBER: _ClassVar[int]
    GRANTED_FIELD_NUMBER: _ClassVar[int]
    OBSTACLES_FIELD_NUMBER: _ClassVar[int]
    RULED_OUT_FIELD_NUMBER: _ClassVar[int]
    NEAREST_FIELD_NUMBER: _ClassVar[int]
    QUOTA_FIELD_NUMBER: _ClassVar[int]
    REMEDIES_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    PARTIAL_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    PODS_FIELD_NUMBER: _ClassVar[int]
    namespace: str
    name: str
    state: str
    summary: str
    node: str
    why_node: str
    wanted: _containers.RepeatedCompositeFieldContainer[Wanted]
    granted: _containers.RepeatedCompositeFieldContainer[Granted]
    obstacles: _containers.RepeatedCompositeFieldContainer[Obstacle]
    ruled_out: _containers.RepeatedScalarFieldContainer[str]
    nearest: _containers.RepeatedCompositeFieldContainer[NearCard]
    quota: _containers.RepeatedCompositeFieldContainer[QuotaLine]
    remedies: _containers.RepeatedCompositeFieldContainer[Remedy]
    notes: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    partial: bool
    kind: str
    pods: _containers.RepeatedCompositeFieldContainer[WorkloadPod]
    def __init__(self, namespace: _Optional[str] = ..., name: _Optional[str] = ..., state: _Optional[str] = ..., summary: _Optional[str] = ..., node: _Optional[str] = ..., why_node: _Optional[str] = ..., wanted: _Optional[_Iterable[_Union[Wanted, _Mapping]]] = ..., granted: _Optional[_Iterable[_Union[Granted, _Mapping]]] = ..., obstacles: _Optional[_Iterable[_Union[Obstacle, _Mapping]]] = ..., ruled_out: _Optional[_Iterable[str]] = ..., nearest: _Optional[_Iterable[_Union[NearCard, _Mapping]]] = ..., quota: _Optional[_Iterable[_Union[QuotaLine, _Mapping]]] = ..., remedies: _Optional[_Iterable[_Union[Remedy, _Mapping]]] = ..., notes: _Optional[_Iterable[str]] = ..., warnings: _Optional[_Iterable[str]] = ..., partial: _Optional[bool] = ..., kind: _Optional[str] = ..., pods: _Optional[_Iterable[_Union[WorkloadPod, _Mapping]]] = ...) -> None: ...

class WorkloadPod(_message.Message):
    __slots__ = ("name", "state", "node", "trouble")
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    TROUBLE_FIELD_NUMBER: _ClassVar[int]
    name: str
    state: str
    node: str
    trouble: str
    def __init__(self, name: _Optional[str] = ..., state: _Optional[str] = ..., node: _Optional[str] = ..., trouble: _Optional[str] = ...) -> None: ...

class Wanted(_message.Message):
    __slots__ = ("container", "vendor", "text", "limits")
    class LimitsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CONTAINER_FIELD_NUMBER: _ClassVar[int]
    VENDOR_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    container: str
    vendor: str
    text: str
    limits: _containers.ScalarMap[str, str]
    def __init__(self, container: _Optional[str] = ..., vendor: _Optional[str] = ..., text: _Optional[str] = ..., limits: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Granted(_message.Message):
    __slots__ = ("container", "vendor", "node", "card_id", "index", "model", "memory", "cores", "trouble")
    CONTAINER_FIELD_NUMBER: _ClassVar[int]
    VENDOR_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    CARD_ID_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    CORES_FIELD_NUMBER: _ClassVar[int]
    TROUBLE_FIELD_NUMBER: _ClassVar[int]
    container: str
    vendor: str
    node: str
    card_id: str
    index: int
    model: str
    memory: int
    cores: int
    trouble: str
    def __init__(self, container: _Optional[str] = ..., vendor: _Optional[str] = ..., node: _Optional[str] = ..., card_id: _Optional[str] = ..., index: _Optional[int] = ..., model: _Optional[str] = ..., memory: _Optional[int] = ..., cores: _Optional[int] = ..., trouble: _Optional[str] = ...) -> None: ...

class Obstacle(_message.Message):
    __slots__ = ("reason", "meaning", "nodes", "examples")
    REASON_FIELD_NUMBER: _ClassVar[int]
    MEANING_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    reason: str
    meaning: str
    nodes: int
    examples: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, reason: _Optional[str] = ..., meaning: _Optional[str] = ..., nodes: _Optional[int] = ..., examples: _Optional[_Iterable[str]] = ...) -> None: ...

class NearCard(_message.Message):
    __slots__ = ("node", "card", "container", "reason", "shortfall", "short_memory", "short_cores", "unbooked")
    NODE_FIELD_NUMBER: _ClassVar[int]
    CARD_FIELD_NUMBER: _ClassVar[int]
    CONTAINER_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    SHORTFALL_FIELD_NUMBER: _ClassVar[int]
    SHORT_MEMORY_FIELD_NUMBER: _ClassVar[int]
    SHORT_CORES_FIELD_NUMBER: _ClassVar[int]
    UNBOOKED_FIELD_NUMBER: _ClassVar[int]
    node: str
    card: CardUse
    container: str
    reason: str
    shortfall: str
    short_memory: int
    short_cores: int
    unbooked: _containers.RepeatedCompositeFieldContainer[UnbookedUse]
    def __init__(self, node: _Optional[str] = ..., card: _Optional[_Union[CardUse, _Mapping]] = ..., container: _Optional[str] = ..., reason: _Optional[str] = ..., shortfall: _Optional[str] = ..., short_memory: _Optional[int] = ..., short_cores: _Optional[int] = ..., unbooked: _Optional[_Iterable[_Union[UnbookedUse, _Mapping]]] = ...) -> None: ...

class UnbookedUse(_message.Message):
    __slots__ = ("kind", "namespace", "name", "process", "memory")
    KIND_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PROCESS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    kind: str
    namespace: str
    name: str
    process: str
    memory: int
    def __init__(self, kind: _Optional[str] = ..., namespace: _Optional[str] = ..., name: _Optional[str] = ..., process: _Optional[str] = ..., memory: _Optional[int] = ...) -> None: ...

class CardUse(_message.Message):
    __slots__ = ("vendor", "id", "index", "model", "mode", "healthy", "cordoned", "slots", "memory", "cores", "booked_slots", "booked_memory", "booked_cores", "tenants", "out_of_service", "unbooked_memory")
    VENDOR_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    HEALTHY_FIELD_NUMBER: _ClassVar[int]
    CORDONED_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    CORES_FIELD_NUMBER: _ClassVar[int]
    BOOKED_SLOTS_FIELD_NUMBER: _ClassVar[int]
    BOOKED_MEMORY_FIELD_NUMBER: _ClassVar[int]
    BOOKED_CORES_FIELD_NUMBER: _ClassVar[int]
    TENANTS_FIELD_NUMBER: _ClassVar[int]
    OUT_OF_SERVICE_FIELD_NUMBER: _ClassVar[int]
    UNBOOKED_MEMORY_FIELD_NUMBER: _ClassVar[int]
    vendor: str
    id: str
    index: int
    model: str
    mode: str
    healthy: bool
    cordoned: bool
    slots: int
    memory: int
    cores: int
    booked_slots: int
    booked_memory: int
    booked_cores: int
    tenants: _containers.RepeatedCompositeFieldContainer[Holder]
    out_of_service: str
    unbooked_memory: int
    def __init__(self, vendor: _Optional[str] = ..., id: _Optional[str] = ..., index: _Optional[int] = ..., model: _Optional[str] = ..., mode: _Optional[str] = ..., healthy: _Optional[bool] = ..., cordoned: _Optional[bool] = ..., slots: _Optional[int] = ..., memory: _Optional[int] = ..., cores: _Optional[int] = ..., booked_slots: _Optional[int] = ..., booked_memory: _Optional[int] = ..., booked_cores: _Optional[int] = ..., tenants: _Optional[_Iterable[_Union[Holder, _Mapping]]] = ..., out_of_service: _Optional[str] = ..., unbooked_memory: _Optional[int] = ...) -> None: ...

class Holder(_message.Message):
    __slots__ = ("namespace", "name", "memory", "cores")
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    CORES_FIELD_NUMBER: _ClassVar[int]
    namespace: str
    name: str
    memory: int
    cores: int
    def __init__(self, namespace: _Optional[str] = ..., name: _Optional[str] = ..., memory: _Optional[int] = ..., cores: _Optional[int] = ...) -> None: ...

class QuotaLine(_message.Message):
    __slots__ = ("quota", "resource", "is_memory", "hard", "used", "asked", "key", "enforced_by", "warning")
    QUOTA_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    IS_MEMORY_FIELD_NUMBER: _ClassVar[int]
    HARD_FIELD_NUMBER: _ClassVar[int]
    USED_FIELD_NUMBER: _ClassVar[int]
    ASKED_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    ENFORCED_BY_FIELD_NUMBER: _ClassVar[int]
    WARNING_FIELD_NUMBER: _ClassVar[int]
    quota: str
    resource: str
    is_memory: bool
    hard: int
    used: int
    asked: int
    key: str
    enforced_by: str
    warning: str
    def __init__(self, quota: _Optional[str] = ..., resource: _Optional[str] = ..., is_memory: _Optional[bool] = ..., hard: _Optional[int] = ..., used: _Optional[int] = ..., asked: _Optional[int] = ..., key: _Optional[str] = ..., enforced_by: _Optional[str] = ..., warning: _Optional[str] = ...) -> None: ...

class Remedy(_message.Message):
    __slots__ = ("kind", "text", "node", "cost", "edits", "pods")
    KIND_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    EDITS_FIELD_NUMBER: _ClassVar[int]
    PODS_FIELD_NUMBER: _ClassVar[int]
    kind: str
    text: str
    node: str
    cost: float
    edits: _containers.RepeatedCompositeFieldContainer[Edit]
    pods: _containers.RepeatedCompositeFieldContainer[Holder]
    def __init__(self, kind: _Optional[str] = ..., text: _Optional[str] = ..., node: _Optional[str] = ..., cost: _Optional[float] = ..., edits: _Optional[_Iterable[_Union[Edit, _Mapping]]] = ..., pods: _Optional[_Iterable[_Union[Holder, _Mapping]]] = ...) -> None: ...

class Edit(_message.Message):
    __slots__ = ("place", "name", "key", "before", "after")
    PLACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    BEFORE_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    place: str
    name: str
    key: str
    before: str
    after: str
    def __init__(self, place: _Optional[str] = ..., name: _Optional[str] = ..., key: _Optional[str] = ..., before: _Optional[str] = ..., after: _Optional[str] = ...) -> None: ...

class CardsRequest(_message.Message):
    __slots__ = ("inquiry", "cursor")
    INQUIRY_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    inquiry: Inquiry
    cursor: Cursor
    def __init__(self, inquiry: _Optional[_Union[Inquiry, _Mapping]] = ..., cursor: _Optional[_Union[Cursor, _Mapping]] = ...) -> None: ...

class Cursor(_message.Message):
    __slots__ = ("epoch", "stamp")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    STAMP_FIELD_NUMBER: _ClassVar[int]
    epoch: str
    stamp: int
    def __init__(self, epoch: _Optional[str] = ..., stamp: _Optional[int] = ...) -> None: ...

class CardsPage(_message.Message):
    __slots__ = ("nodes", "cursor", "more", "all_nodes", "stranded")
    class StrandedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    NODES_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    ALL_NODES_FIELD_NUMBER: _ClassVar[int]
    STRANDED_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedCompositeFieldContainer[NodeUse]
    cursor: Cursor
    more: bool
    all_nodes: int
    stranded: _containers.ScalarMap[str, float]
    def __init__(self, nodes: _Optional[_Iterable[_Union[NodeUse, _Mapping]]] = ..., cursor: _Optional[_Union[Cursor, _Mapping]] = ..., more: _Optional[bool] = ..., all_nodes: _Optional[int] = ..., stranded: _Optional[_Mapping[str, float]] = ...) -> None: ...

class NodeUse(_message.Message):
    __slots__ = ("name", "cards", "faults", "out_of_service")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CARDS_FIELD_NUMBER: _ClassVar[int]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    OUT_OF_SERVICE_FIELD_NUMBER: _ClassVar[int]
    name: str
    cards: _containers.RepeatedCompositeFieldContainer[CardUse]
    faults: _containers.RepeatedScalarFieldContainer[str]
    out_of_service: str
    def __init__(self, name: _Optional[str] = ..., cards: _Optional[_Iterable[_Union[CardUse, _Mapping]]] = ..., faults: _Optional[_Iterable[str]] = ..., out_of_service: _Optional[str] = ...) -> None: ...

class QuotaList(_message.Message):
    __slots__ = ("namespaces",)
    class Booked(_message.Message):
        __slots__ = ("vendor", "memory", "cores")
        VENDOR_FIELD_NUMBER: _ClassVar[int]
        MEMORY_FIELD_NUMBER: _ClassVar[int]
        CORES_FIELD_NUMBER: _ClassVar[int]
        vendor: str
        memory: int
        cores: int
        def __init__(self, vendor: _Optional[str] = ..., memory: _Optional[int] = ..., cores: _Optional[int] = ...) -> None: ...
    class Namespace(_message.Message):
        __slots__ = ("name", "booked", "quota")
        NAME_FIELD_NUMBER: _ClassVar[int]
        BOOKED_FIELD_NUMBER: _ClassVar[int]
        QUOTA_FIELD_NUMBER: _ClassVar[int]
        name: str
        booked: _containers.RepeatedCompositeFieldContainer[QuotaList.Booked]
        quota: _containers.RepeatedCompositeFieldContainer[QuotaLine]
        def __init__(self, name: _Optional[str] = ..., booked: _Optional[_Iterable[_Union[QuotaList.Booked, _Mapping]]] = ..., quota: _Optional[_Iterable[_Union[QuotaLine, _Mapping]]] = ...) -> None: ...
    NAMESPACES_FIELD_NUMBER: _ClassVar[int]
    namespaces: _containers.RepeatedCompositeFieldContainer[QuotaList.Namespace]
    def __init__(self, namespaces: _Optional[_Iterable[_Union[QuotaList.Namespace, _Mapping]]] = ...) -> None: ...

class QueueList(_message.Message):
    __slots__ = ("queues",)
    class Figures(_message.Message):
        __slots__ = ("model", "guarantee", "limit", "fair_share", "used", "borrowed", "pending")
        MODEL_FIELD_NUMBER: _ClassVar[int]
        GUARANTEE_FIELD_NUMBER: _ClassVar[int]
        LIMIT_FIELD_NUMBER: _ClassVar[int]
        FAIR_SHARE_FIELD_NUMBER: _ClassVar[int]
        USED_FIELD_NUMBER: _ClassVar[int]
        BORROWED_FIELD_NUMBER: _ClassVar[int]
        PENDING_FIELD_NUMBER: _ClassVar[int]
        model: str
        guarantee: float
        limit: float
        fair_share: float
        used: float
        borrowed: float
        pending: float
        def __init__(self, model: _Optional[str] = ..., guarantee: _Optional[float] = ..., limit: _Optional[float] = ..., fair_share: _Optional[float] = ..., used: _Optional[float] = ..., borrowed: _Optional[float] = ..., pending: _Optional[float] = ...) -> None: ...
    class Queue(_message.Message):
        __slots__ = ("name", "parent", "namespaces", "namespace_count", "weight", "effective_weight", "pending_pods", "total", "cards", "fault")
        NAME_FIELD_NUMBER: _ClassVar[int]
        PARENT_FIELD_NUMBER: _ClassVar[int]
        NAMESPACES_FIELD_NUMBER: _ClassVar[int]
        NAMESPACE_COUNT_FIELD_NUMBER: _ClassVar[int]
        WEIGHT_FIELD_NUMBER: _ClassVar[int]
        EFFECTIVE_WEIGHT_FIELD_NUMBER: _ClassVar[int]
        PENDING_PODS_FIELD_NUMBER: _ClassVar[int]
        TOTAL_FIELD_NUMBER: _ClassVar[int]
        CARDS_FIELD_NUMBER: _ClassVar[int]
        FAULT_FIELD_NUMBER: _ClassVar[int]
        name: str
        parent: str
        namespaces: _containers.RepeatedScalarFieldContainer[str]
        namespace_count: int
        weight: float
        effective_weight: float
        pending_pods: int
        total: QueueList.Figures
        cards: _containers.RepeatedCompositeFieldContainer[QueueList.Figures]
        fault: str
        def __init__(self, name: _Optional[str] = ..., parent: _Optional[str] = ..., namespaces: _Optional[_Iterable[str]] = ..., namespace_count: _Optional[int] = ..., weight: _Optional[float] = ..., effective_weight: _Optional[float] = ..., pending_pods: _Optional[int] = ..., total: _Optional[_Union[QueueList.Figures, _Mapping]] = ..., cards: _Optional[_Iterable[_Union[QueueList.Figures, _Mapping]]] = ..., fault: _Optional[str] = ...) -> None: ...
    QUEUES_FIELD_NUMBER: _ClassVar[int]
    queues: _containers.RepeatedCompositeFieldContainer[QueueList.Queue]
    def __init__(self, queues: _Optional[_Iterable[_Union[QueueList.Queue, _Mapping]]] = ...) -> None: ...

class WaitingList(_message.Message):
    __slots__ = ("pods", "total", "matching", "refused", "refused_unknown", "unattended")
    class Pod(_message.Message):
        __slots__ = ("namespace", "name", "created", "wanted", "remedy", "queue", "hold")
        NAMESPACE_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        CREATED_FIELD_NUMBER: _ClassVar[int]
        WANTED_FIELD_NUMBER: _ClassVar[int]
        REMEDY_FIELD_NUMBER: _ClassVar[int]
        QUEUE_FIELD_NUMBER: _ClassVar[int]
        HOLD_FIELD_NUMBER: _ClassVar[int]
        namespace: str
        name: str
        created: str
        wanted: str
        remedy: str
        queue: str
        hold: str
        def __init__(self, namespace: _Optional[str] = ..., name: _Optional[str] = ..., created: _Optional[str] = ..., wanted: _Optional[str] = ..., remedy: _Optional[str] = ..., queue: _Optional[str] = ..., hold: _Optional[str] = ...) -> None: ...
    class Refused(_message.Message):
        __slots__ = ("namespace", "kind", "name", "wanted", "cause")
        NAMESPACE_FIELD_NUMBER: _ClassVar[int]
        KIND_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        WANTED_FIELD_NUMBER: _ClassVar[int]
        CAUSE_FIELD_NUMBER: _ClassVar[int]
        namespace: str
        kind: str
        name: str
        wanted: str
        cause: str
        def __init__(self, namespace: _Optional[str] = ..., kind: _Optional[str] = ..., name: _Optional[str] = ..., wanted: _Optional[str] = ..., cause: _Optional[str] = ...) -> None: ...
    PODS_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    MATCHING_FIELD_NUMBER: _ClassVar[int]
    REFUSED_FIELD_NUMBER: _ClassVar[int]
    REFUSED_UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    UNATTENDED_FIELD_NUMBER: _ClassVar[int]
    pods: _containers.RepeatedCompositeFieldContainer[WaitingList.Pod]
    total: int
    matching: int
    refused: _containers.RepeatedCompositeFieldContainer[WaitingList.Refused]
    refused_unknown: str
    unattended: int
    def __init__(self, pods: _Optional[_Iterable[_Union[WaitingList.Pod, _Mapping]]] = ..., total: _Optional[int] = ..., matching: _Optional[int] = ..., refused: _Optional[_Iterable[_Union[WaitingList.Refused, _Mapping]]] = ..., refused_unknown: _Optional[str] = ..., unattended: _Optional[int] = ...) -> None: ...

class UsageRequest(_message.Message):
    __slots__ = ("inquiry", "nodes")
    INQUIRY_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    inquiry: Inquiry
    nodes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, inquiry: _Optional[_Union[Inquiry, _Mapping]] = ..., nodes: _Optional[_Iterable[str]] = ...) -> None: ...

class Usage(_message.Message):
    __slots__ = ("readings",)
    class Reading(_message.Message):
        __slots__ = ("node", "card_id", "namespace", "pod", "memory", "cores", "idle_seconds")
        NODE_FIELD_NUMBER: _ClassVar[int]
        CARD_ID_FIELD_NUMBER: _ClassVar[int]
        NAMESPACE_FIELD_NUMBER: _ClassVar[int]
        POD_FIELD_NUMBER: _ClassVar[int]
        MEMORY_FIELD_NUMBER: _ClassVar[int]
        CORES_FIELD_NUMBER: _ClassVar[int]
        IDLE_SECONDS_FIELD_NUMBER: _ClassVar[int]
        node: str
        card_id: str
        namespace: str
        pod: str
        memory: int
        cores: float
        idle_seconds: float
        def __init__(self, node: _Optional[str] = ..., card_id: _Optional[str] = ..., namespace: _Optional[str] = ..., pod: _Optional[str] = ..., memory: _Optional[int] = ..., cores: _Optional[float] = ..., idle_seconds: _Optional[float] = ...) -> None: ...
    READINGS_FIELD_NUMBER: _ClassVar[int]
    readings: _containers.RepeatedCompositeFieldContainer[Usage.Reading]
    def __init__(self, readings: _Optional[_Iterable[_Union[Usage.Reading, _Mapping]]] = ...) -> None: ...
