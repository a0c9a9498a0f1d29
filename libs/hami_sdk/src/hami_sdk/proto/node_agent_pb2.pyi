from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Report(_message.Message):
    __slots__ = ("inventories", "notices", "usage", "valid_seconds")
    INVENTORIES_FIELD_NUMBER: _ClassVar[int]
    NOTICES_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    VALID_SECONDS_FIELD_NUMBER: _ClassVar[int]
    inventories: _containers.RepeatedCompositeFieldContainer[Inventory]
    notices: _containers.RepeatedCompositeFieldContainer[Notice]
    usage: _containers.RepeatedCompositeFieldContainer[CardUsage]
    valid_seconds: float
    def __init__(self, inventories: _Optional[_Iterable[_Union[Inventory, _Mapping]]] = ..., notices: _Optional[_Iterable[_Union[Notice, _Mapping]]] = ..., usage: _Optional[_Iterable[_Union[CardUsage, _Mapping]]] = ..., valid_seconds: _Optional[float] = ...) -> None: ...

class Inventory(_message.Message):
    __slots__ = ("word", "cards", "annotations", "faults", "withheld", "dra_devices", "serves_claims")
    class AnnotationsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class FaultsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    WORD_FIELD_NUMBER: _ClassVar[int]
    CARDS_FIELD_NUMBER: _ClassVar[int]
    ANNOTATIONS_FIELD_NUMBER: _ClassVar[int]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    WITHHELD_FIELD_NUMBER: _ClassVar[int]
    DRA_DEVICES_FIELD_NUMBER: _ClassVar[int]
    SERVES_CLAIMS_FIELD_NUMBER: _ClassVar[int]
    word: str
    cards: str
    annotations: _containers.ScalarMap[str, str]
    faults: _containers.ScalarMap[str, str]
    withheld: bool
    dra_devices: str
    serves_claims: bool
    def __init__(self, word: _Optional[str] = ..., cards: _Optional[str] = ..., annotations: _Optional[_Mapping[str, str]] = ..., faults: _Optional[_Mapping[str, str]] = ..., withheld: _Optional[bool] = ..., dra_devices: _Optional[str] = ..., serves_claims: _Optional[bool] = ...) -> None: ...

class Notice(_message.Message):
    __slots__ = ("reason", "message")
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    reason: str
    message: str
    def __init__(self, reason: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class CardUsage(_message.Message):
    __slots__ = ("id", "index", "model", "memory_used_bytes", "busy_percent", "memory_busy_percent", "memory_total_bytes", "processes", "sharing", "temperature_celsius", "power_milliwatts", "corrected_ecc_errors", "uncorrected_ecc_errors")
    class Sharing(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        SHARING_PLAIN: _ClassVar[CardUsage.Sharing]
        SHARING_PARTITIONED: _ClassVar[CardUsage.Sharing]
        SHARING_SERVER: _ClassVar[CardUsage.Sharing]
    SHARING_PLAIN: CardUsage.Sharing
    SHARING_PARTITIONED: CardUsage.Sharing
    SHARING_SERVER: CardUsage.Sharing
    ID_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MEMORY_USED_BYTES_FIELD_NUMBER: _ClassVar[int]
    BUSY_PERCENT_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BUSY_PERCENT_FIELD_NUMBER: _ClassVar[int]
    MEMORY_TOTAL_BYTES_FIELD_NUMBER: _ClassVar[int]
    PROCESSES_FIELD_NUMBER: _ClassVar[int]
    SHARING_FIELD_NUMBER: _ClassVar[int]
    TEMPERATURE_CELSIUS_FIELD_NUMBER: _ClassVar[int]
    POWER_MILLIWATTS_FIELD_NUMBER: _ClassVar[int]
    CORRECTED_ECC_ERRORS_FIELD_NUMBER: _ClassVar[int]
    UNCORRECTED_ECC_ERRORS_FIELD_NUMBER: _ClassVar[int]
    id: str
    index: int
    model: str
    memory_used_bytes: int
    busy_percent: int
    memory_busy_percent: int
    memory_total_bytes: int
    processes: ProcessList
    sharing: CardUsage.Sharing
    temperature_celsius: int
    power_milliwatts: int
    corrected_ecc_errors: int
    uncorrected_ecc_errors: int
    def __init__(self, id: _Optional[str] = ..., index: _Optional[int] = ..., model: _Optional[str] = ..., memory_used_bytes: _Optional[int] = ..., busy_percent: _Optional[int] = ..., memory_busy_percent: _Optional[int] = ..., memory_total_bytes: _Optional[int] = ..., processes: _Optional[_Union[ProcessList, _Mapping]] = ..., sharing: _Optional[_Union[CardUsage.Sharing, str]] = ..., temperature_celsius: _Optional[int] = ..., power_milliwatts: _Optional[int] = ..., corrected_ecc_errors: _Optional[int] = ..., uncorrected_ecc_errors: _Optional[int] = ...) -> None: ...

class ProcessList(_message.Message):
    __slots__ = ("items",)
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[ProcessUsage]
    def __init__(self, items: _Optional[_Iterable[_Union[ProcessUsage, _Mapping]]] = ...) -> None: ...

class ProcessUsage(_message.Message):
    __slots__ = ("pid", "pod_uid", "container_id", "container_name", "command", "memory_used_bytes", "busy_percent")
    PID_FIELD_NUMBER: _ClassVar[int]
    POD_UID_FIELD_NUMBER: _ClassVar[int]
    CONTAINER_ID_FIELD_NUMBER: _ClassVar[int]
    CONTAINER_NAME_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    MEMORY_USED_BYTES_FIELD_NUMBER: _ClassVar[int]
    BUSY_PERCENT_FIELD_NUMBER: _ClassVar[int]
    pid: int
    pod_uid: str
    container_id: str
    container_name: str
    command: str
    memory_used_bytes: int
    busy_percent: float
    def __init__(self, pid: _Optional[int] = ..., pod_uid: _Optional[str] = ..., container_id: _Optional[str] = ..., container_name: _Optional[str] = ..., command: _Optional[str] = ..., memory_used_bytes: _Optional[int] = ..., busy_percent: _Optional[float] = ...) -> None: ...

class View(_message.Message):
    __slots__ = ("node", "labels", "live", "pods", "tenants", "container_runtime", "claims")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class PodsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    NODE_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    LIVE_FIELD_NUMBER: _ClassVar[int]
    PODS_FIELD_NUMBER: _ClassVar[int]
    TENANTS_FIELD_NUMBER: _ClassVar[int]
    CONTAINER_RUNTIME_FIELD_NUMBER: _ClassVar[int]
    CLAIMS_FIELD_NUMBER: _ClassVar[int]
    node: str
    labels: _containers.ScalarMap[str, str]
    live: _containers.RepeatedScalarFieldContainer[str]
    pods: _containers.ScalarMap[str, bytes]
    tenants: _containers.RepeatedCompositeFieldContainer[Tenant]
    container_runtime: str
    claims: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, node: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., live: _Optional[_Iterable[str]] = ..., pods: _Optional[_Mapping[str, bytes]] = ..., tenants: _Optional[_Iterable[_Union[Tenant, _Mapping]]] = ..., container_runtime: _Optional[str] = ..., claims: _Optional[_Iterable[str]] = ...) -> None: ...

class Tenant(_message.Message):
    __slots__ = ("pod_uid", "word", "position", "shares", "claim_folder")
    POD_UID_FIELD_NUMBER: _ClassVar[int]
    WORD_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    SHARES_FIELD_NUMBER: _ClassVar[int]
    CLAIM_FOLDER_FIELD_NUMBER: _ClassVar[int]
    pod_uid: str
    word: str
    position: int
    shares: str
    claim_folder: str
    def __init__(self, pod_uid: _Optional[str] = ..., word: _Optional[str] = ..., position: _Optional[int] = ..., shares: _Optional[str] = ..., claim_folder: _Optional[str] = ...) -> None: ...

class GrantRequest(_message.Message):
    __slots__ = ("word", "count", "peek", "settled_pod_uid", "aligned_cards")
    WORD_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    PEEK_FIELD_NUMBER: _ClassVar[int]
    SETTLED_POD_UID_FIELD_NUMBER: _ClassVar[int]
    ALIGNED_CARDS_FIELD_NUMBER: _ClassVar[int]
    word: str
    count: int
    peek: bool
    settled_pod_uid: str
    aligned_cards: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, word: _Optional[str] = ..., count: _Optional[int] = ..., peek: _Optional[bool] = ..., settled_pod_uid: _Optional[str] = ..., aligned_cards: _Optional[_Iterable[str]] = ...) -> None: ...

class GrantReply(_message.Message):
    __slots__ = ("tenant", "view")
    TENANT_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    tenant: Tenant
    view: View
    def __init__(self, tenant: _Optional[_Union[Tenant, _Mapping]] = ..., view: _Optional[_Union[View, _Mapping]] = ...) -> None: ...

class SettleRequest(_message.Message):
    __slots__ = ("tenant", "annotations", "failure")
    class AnnotationsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    TENANT_FIELD_NUMBER: _ClassVar[int]
    ANNOTATIONS_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    tenant: Tenant
    annotations: _containers.ScalarMap[str, str]
    failure: str
    def __init__(self, tenant: _Optional[_Union[Tenant, _Mapping]] = ..., annotations: _Optional[_Mapping[str, str]] = ..., failure: _Optional[str] = ...) -> None: ...

class SettleReply(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ReadClaimRequest(_message.Message):
    __slots__ = ("word", "namespace", "name", "uid", "prepared")
    class PreparedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    WORD_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    PREPARED_FIELD_NUMBER: _ClassVar[int]
    word: str
    namespace: str
    name: str
    uid: str
    prepared: _containers.ScalarMap[str, str]
    def __init__(self, word: _Optional[str] = ..., namespace: _Optional[str] = ..., name: _Optional[str] = ..., uid: _Optional[str] = ..., prepared: _Optional[_Mapping[str, str]] = ...) -> None: ...

class ReadClaimReply(_message.Message):
    __slots__ = ("grant", "devices")
    GRANT_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    grant: str
    devices: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, grant: _Optional[str] = ..., devices: _Optional[_Iterable[str]] = ...) -> None: ...

class DrainRequest(_message.Message):
    __slots__ = ("words",)
    WORDS_FIELD_NUMBER: _ClassVar[int]
    words: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, words: _Optional[_Iterable[str]] = ...) -> None: ...

class DrainReply(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class InspectRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class InspectReply(_message.Message):
    __slots__ = ("why_not_ready", "reports", "open_words")
    WHY_NOT_READY_FIELD_NUMBER: _ClassVar[int]
    REPORTS_FIELD_NUMBER: _ClassVar[int]
    OPEN_WORDS_FIELD_NUMBER: _ClassVar[int]
    why_not_ready: str
    reports: _containers.RepeatedCompositeFieldContainer[Report]
    open_words: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, why_not_ready: _Optional[str] = ..., reports: _Optional[_Iterable[_Union[Report, _Mapping]]] = ..., open_words: _Optional[_Iterable[str]] = ...) -> None: ...
