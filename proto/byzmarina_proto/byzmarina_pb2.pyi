from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    KIND_TRAIN: _ClassVar[Kind]
    KIND_REPORT: _ClassVar[Kind]
    KIND_SAVE: _ClassVar[Kind]
    KIND_MODEL: _ClassVar[Kind]
KIND_TRAIN: Kind
KIND_REPORT: Kind
KIND_SAVE: Kind
KIND_MODEL: Kind

class StatusRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ChangeRequest(_message.Message):
    __slots__ = ("action", "slot", "byzantine", "size", "digest")
    ACTION_FIELD_NUMBER: _ClassVar[int]
    SLOT_FIELD_NUMBER: _ClassVar[int]
    BYZANTINE_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    action: str
    slot: int
    byzantine: int
    size: float
    digest: str
    def __init__(self, action: _Optional[str] = ..., slot: _Optional[int] = ..., byzantine: _Optional[int] = ..., size: _Optional[float] = ..., digest: _Optional[str] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("json",)
    JSON_FIELD_NUMBER: _ClassVar[int]
    json: bytes
    def __init__(self, json: _Optional[bytes] = ...) -> None: ...

class CompressedVector(_message.Message):
    __slots__ = ("data", "remaining")
    DATA_FIELD_NUMBER: _ClassVar[int]
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    remaining: int
    def __init__(self, data: _Optional[bytes] = ..., remaining: _Optional[int] = ...) -> None: ...

class JoinRequest(_message.Message):
    __slots__ = ("slot", "settings", "samples", "smoothness", "sample_variance", "run", "has_state", "summary", "surveying", "device")
    class SettingsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SLOT_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    SMOOTHNESS_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_VARIANCE_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    HAS_STATE_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    SURVEYING_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    slot: int
    settings: _containers.ScalarMap[str, str]
    samples: float
    smoothness: float
    sample_variance: float
    run: str
    has_state: bool
    summary: bytes
    surveying: bool
    device: str
    def __init__(self, slot: _Optional[int] = ..., settings: _Optional[_Mapping[str, str]] = ..., samples: _Optional[float] = ..., smoothness: _Optional[float] = ..., sample_variance: _Optional[float] = ..., run: _Optional[str] = ..., has_state: _Optional[bool] = ..., summary: _Optional[bytes] = ..., surveying: _Optional[bool] = ..., device: _Optional[str] = ...) -> None: ...

class JoinReply(_message.Message):
    __slots__ = ("session", "run", "incarnation", "saved_round", "finish", "agreed")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    SAVED_ROUND_FIELD_NUMBER: _ClassVar[int]
    FINISH_FIELD_NUMBER: _ClassVar[int]
    AGREED_FIELD_NUMBER: _ClassVar[int]
    session: str
    run: str
    incarnation: str
    saved_round: int
    finish: Finish
    agreed: bytes
    def __init__(self, session: _Optional[str] = ..., run: _Optional[str] = ..., incarnation: _Optional[str] = ..., saved_round: _Optional[int] = ..., finish: _Optional[_Union[Finish, _Mapping]] = ..., agreed: _Optional[bytes] = ...) -> None: ...

class PullRequest(_message.Message):
    __slots__ = ("checksum", "recovery")
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    RECOVERY_FIELD_NUMBER: _ClassVar[int]
    checksum: int
    recovery: int
    def __init__(self, checksum: _Optional[int] = ..., recovery: _Optional[int] = ...) -> None: ...

class Call(_message.Message):
    __slots__ = ("round", "kind", "key", "phase", "dense", "keep")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    PHASE_FIELD_NUMBER: _ClassVar[int]
    DENSE_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    round: int
    kind: Kind
    key: int
    phase: int
    dense: bool
    keep: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, round: _Optional[int] = ..., kind: _Optional[_Union[Kind, str]] = ..., key: _Optional[int] = ..., phase: _Optional[int] = ..., dense: _Optional[bool] = ..., keep: _Optional[_Iterable[int]] = ...) -> None: ...

class Step(_message.Message):
    __slots__ = ("change", "size", "checksum", "missed")
    CHANGE_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    MISSED_FIELD_NUMBER: _ClassVar[int]
    change: CompressedVector
    size: float
    checksum: int
    missed: Call
    def __init__(self, change: _Optional[_Union[CompressedVector, _Mapping]] = ..., size: _Optional[float] = ..., checksum: _Optional[int] = ..., missed: _Optional[_Union[Call, _Mapping]] = ...) -> None: ...

class Snapshot(_message.Message):
    __slots__ = ("name", "vector", "round", "step_size", "accepted_round", "last")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VECTOR_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    STEP_SIZE_FIELD_NUMBER: _ClassVar[int]
    ACCEPTED_ROUND_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    name: str
    vector: CompressedVector
    round: int
    step_size: float
    accepted_round: int
    last: bool
    def __init__(self, name: _Optional[str] = ..., vector: _Optional[_Union[CompressedVector, _Mapping]] = ..., round: _Optional[int] = ..., step_size: _Optional[float] = ..., accepted_round: _Optional[int] = ..., last: _Optional[bool] = ...) -> None: ...

class Finish(_message.Message):
    __slots__ = ("status", "message")
    STATUS_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    status: str
    message: str
    def __init__(self, status: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class Broadcast(_message.Message):
    __slots__ = ("refused", "snapshot", "step", "call", "finish")
    REFUSED_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    FINISH_FIELD_NUMBER: _ClassVar[int]
    refused: str
    snapshot: Snapshot
    step: Step
    call: Call
    finish: Finish
    def __init__(self, refused: _Optional[str] = ..., snapshot: _Optional[_Union[Snapshot, _Mapping]] = ..., step: _Optional[_Union[Step, _Mapping]] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., finish: _Optional[_Union[Finish, _Mapping]] = ...) -> None: ...

class Update(_message.Message):
    __slots__ = ("round", "kind", "vector", "microseconds", "repeats", "leaving", "not_saved", "finished", "values")
    class ValuesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    ROUND_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    VECTOR_FIELD_NUMBER: _ClassVar[int]
    MICROSECONDS_FIELD_NUMBER: _ClassVar[int]
    REPEATS_FIELD_NUMBER: _ClassVar[int]
    LEAVING_FIELD_NUMBER: _ClassVar[int]
    NOT_SAVED_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    round: int
    kind: Kind
    vector: CompressedVector
    microseconds: int
    repeats: int
    leaving: bool
    not_saved: bool
    finished: bool
    values: _containers.ScalarMap[str, float]
    def __init__(self, round: _Optional[int] = ..., kind: _Optional[_Union[Kind, str]] = ..., vector: _Optional[_Union[CompressedVector, _Mapping]] = ..., microseconds: _Optional[int] = ..., repeats: _Optional[int] = ..., leaving: _Optional[bool] = ..., not_saved: _Optional[bool] = ..., finished: _Optional[bool] = ..., values: _Optional[_Mapping[str, float]] = ...) -> None: ...

class PushReply(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SubscribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Feed(_message.Message):
    __slots__ = ("round", "rows", "end", "slots", "rule_seed", "has_base", "has_start")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    RULE_SEED_FIELD_NUMBER: _ClassVar[int]
    HAS_BASE_FIELD_NUMBER: _ClassVar[int]
    HAS_START_FIELD_NUMBER: _ClassVar[int]
    round: int
    rows: CompressedVector
    end: bool
    slots: _containers.RepeatedScalarFieldContainer[int]
    rule_seed: int
    has_base: bool
    has_start: bool
    def __init__(self, round: _Optional[int] = ..., rows: _Optional[_Union[CompressedVector, _Mapping]] = ..., end: _Optional[bool] = ..., slots: _Optional[_Iterable[int]] = ..., rule_seed: _Optional[int] = ..., has_base: _Optional[bool] = ..., has_start: _Optional[bool] = ...) -> None: ...
