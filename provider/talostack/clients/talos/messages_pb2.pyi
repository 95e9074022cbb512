from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar, Iterable, Mapping, Optional, Union

DESCRIPTOR: _descriptor.FileDescriptor

class ContainersReply(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ContainersRequest(_message.Message):
    __slots__ = ["driver", "namespace"]
    class Driver(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    CONTAINERD: ContainersRequest.Driver
    CRI: ContainersRequest.Driver
    DRIVER_FIELD_NUMBER: ClassVar[int]
    NAMESPACE_FIELD_NUMBER: ClassVar[int]
    driver: ContainersRequest.Driver
    namespace: str
    def __init__(self, namespace: Optional[str] = ..., driver: Optional[Union[ContainersRequest.Driver, str]] = ...) -> None: ...

class Data(_message.Message):
    __slots__ = ["bytes", "metadata"]
    class Metadata(_message.Message):
        __slots__ = ["error"]
        ERROR_FIELD_NUMBER: ClassVar[int]
        error: bytes
        def __init__(self, error: Optional[bytes] = ...) -> None: ...
    BYTES_FIELD_NUMBER: ClassVar[int]
    METADATA_FIELD_NUMBER: ClassVar[int]
    bytes: bytes
    metadata: Data.Metadata
    def __init__(self, metadata: Optional[Union[Data.Metadata, Mapping]] = ..., bytes: Optional[bytes] = ...) -> None: ...

class EtcdStatusReply(_message.Message):
    __slots__ = ["messages"]
    class Node(_message.Message):
        __slots__ = ["member_status"]
        MEMBER_STATUS_FIELD_NUMBER: ClassVar[int]
        member_status: EtcdStatusReply.Status
        def __init__(self, member_status: Optional[Union[EtcdStatusReply.Status, Mapping]] = ...) -> None: ...
    class Status(_message.Message):
        __slots__ = ["db_size", "db_size_in_use", "errors", "is_learner", "leader", "member_id"]
        DB_SIZE_FIELD_NUMBER: ClassVar[int]
        DB_SIZE_IN_USE_FIELD_NUMBER: ClassVar[int]
        ERRORS_FIELD_NUMBER: ClassVar[int]
        IS_LEARNER_FIELD_NUMBER: ClassVar[int]
        LEADER_FIELD_NUMBER: ClassVar[int]
        MEMBER_ID_FIELD_NUMBER: ClassVar[int]
        db_size: int
        db_size_in_use: int
        errors: _containers.RepeatedScalarFieldContainer[bytes]
        is_learner: bool
        leader: int
        member_id: int
        def __init__(self, db_size: Optional[int] = ..., db_size_in_use: Optional[int] = ..., leader: Optional[int] = ..., errors: Optional[Iterable[bytes]] = ..., is_learner: bool = ..., member_id: Optional[int] = ...) -> None: ...
    MESSAGES_FIELD_NUMBER: ClassVar[int]
    messages: _containers.RepeatedCompositeFieldContainer[EtcdStatusReply.Node]
    def __init__(self, messages: Optional[Iterable[Union[EtcdStatusReply.Node, Mapping]]] = ...) -> None: ...

class MachineConfigSpec(_message.Message):
    __slots__ = ["yaml_marshalled"]
    YAML_MARSHALLED_FIELD_NUMBER: ClassVar[int]
    yaml_marshalled: bytes
    def __init__(self, yaml_marshalled: Optional[bytes] = ...) -> None: ...

class MembersReply(_message.Message):
    __slots__ = ["messages"]
    class Member(_message.Message):
        __slots__ = ["hostname", "id", "is_learner", "peer_urls"]
        HOSTNAME_FIELD_NUMBER: ClassVar[int]
        ID_FIELD_NUMBER: ClassVar[int]
        IS_LEARNER_FIELD_NUMBER: ClassVar[int]
        PEER_URLS_FIELD_NUMBER: ClassVar[int]
        hostname: str
        id: int
        is_learner: bool
        peer_urls: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, id: Optional[int] = ..., hostname: Optional[str] = ..., peer_urls: Optional[Iterable[str]] = ..., is_learner: bool = ...) -> None: ...
    class Node(_message.Message):
        __slots__ = ["members"]
        MEMBERS_FIELD_NUMBER: ClassVar[int]
        members: _containers.RepeatedCompositeFieldContainer[MembersReply.Member]
        def __init__(self, members: Optional[Iterable[Union[MembersReply.Member, Mapping]]] = ...) -> None: ...
    MESSAGES_FIELD_NUMBER: ClassVar[int]
    messages: _containers.RepeatedCompositeFieldContainer[MembersReply.Node]
    def __init__(self, messages: Optional[Iterable[Union[MembersReply.Node, Mapping]]] = ...) -> None: ...

class MembersRequest(_message.Message):
    __slots__ = ["query_local"]
    QUERY_LOCAL_FIELD_NUMBER: ClassVar[int]
    query_local: bool
    def __init__(self, query_local: bool = ...) -> None: ...

class MemoryReply(_message.Message):
    __slots__ = ["messages"]
    class Info(_message.Message):
        __slots__ = ["memtotal"]
        MEMTOTAL_FIELD_NUMBER: ClassVar[int]
        memtotal: int
        def __init__(self, memtotal: Optional[int] = ...) -> None: ...
    class Node(_message.Message):
        __slots__ = ["meminfo"]
        MEMINFO_FIELD_NUMBER: ClassVar[int]
        meminfo: MemoryReply.Info
        def __init__(self, meminfo: Optional[Union[MemoryReply.Info, Mapping]] = ...) -> None: ...
    MESSAGES_FIELD_NUMBER: ClassVar[int]
    messages: _containers.RepeatedCompositeFieldContainer[MemoryReply.Node]
    def __init__(self, messages: Optional[Iterable[Union[MemoryReply.Node, Mapping]]] = ...) -> None: ...

class MountsReply(_message.Message):
    __slots__ = ["messages"]
    class Mount(_message.Message):
        __slots__ = ["available", "mounted_on", "size"]
        AVAILABLE_FIELD_NUMBER: ClassVar[int]
        MOUNTED_ON_FIELD_NUMBER: ClassVar[int]
        SIZE_FIELD_NUMBER: ClassVar[int]
        available: int
        mounted_on: bytes
        size: int
        def __init__(self, size: Optional[int] = ..., available: Optional[int] = ..., mounted_on: Optional[bytes] = ...) -> None: ...
    class Node(_message.Message):
        __slots__ = ["stats"]
        STATS_FIELD_NUMBER: ClassVar[int]
        stats: _containers.RepeatedCompositeFieldContainer[MountsReply.Mount]
        def __init__(self, stats: Optional[Iterable[Union[MountsReply.Mount, Mapping]]] = ...) -> None: ...
    MESSAGES_FIELD_NUMBER: ClassVar[int]
    messages: _containers.RepeatedCompositeFieldContainer[MountsReply.Node]
    def __init__(self, messages: Optional[Iterable[Union[MountsReply.Node, Mapping]]] = ...) -> None: ...

class ReadRequest(_message.Message):
    __slots__ = ["path"]
    PATH_FIELD_NUMBER: ClassVar[int]
    path: str
    def __init__(self, path: Optional[str] = ...) -> None: ...

class ResourceReply(_message.Message):
    __slots__ = ["resource"]
    class Metadata(_message.Message):
        __slots__ = ["created", "id", "version"]
        CREATED_FIELD_NUMBER: ClassVar[int]
        ID_FIELD_NUMBER: ClassVar[int]
        VERSION_FIELD_NUMBER: ClassVar[int]
        created: ResourceReply.Timestamp
        id: str
        version: str
        def __init__(self, id: Optional[str] = ..., version: Optional[str] = ..., created: Optional[Union[ResourceReply.Timestamp, Mapping]] = ...) -> None: ...
    class Resource(_message.Message):
        __slots__ = ["metadata", "spec"]
        METADATA_FIELD_NUMBER: ClassVar[int]
        SPEC_FIELD_NUMBER: ClassVar[int]
        metadata: ResourceReply.Metadata
        spec: ResourceReply.Spec
        def __init__(self, metadata: Optional[Union[ResourceReply.Metadata, Mapping]] = ..., spec: Optional[Union[ResourceReply.Spec, Mapping]] = ...) -> None: ...
    class Spec(_message.Message):
        __slots__ = ["proto_spec", "yaml_spec"]
        PROTO_SPEC_FIELD_NUMBER: ClassVar[int]
        YAML_SPEC_FIELD_NUMBER: ClassVar[int]
        proto_spec: bytes
        yaml_spec: bytes
        def __init__(self, proto_spec: Optional[bytes] = ..., yaml_spec: Optional[bytes] = ...) -> None: ...
    class Timestamp(_message.Message):
        __slots__ = ["seconds"]
        SECONDS_FIELD_NUMBER: ClassVar[int]
        seconds: int
        def __init__(self, seconds: Optional[int] = ...) -> None: ...
    RESOURCE_FIELD_NUMBER: ClassVar[int]
    resource: ResourceReply.Resource
    def __init__(self, resource: Optional[Union[ResourceReply.Resource, Mapping]] = ...) -> None: ...

class ResourceRequest(_message.Message):
    __slots__ = ["id", "namespace", "type"]
    ID_FIELD_NUMBER: ClassVar[int]
    NAMESPACE_FIELD_NUMBER: ClassVar[int]
    TYPE_FIELD_NUMBER: ClassVar[int]
    id: str
    namespace: str
    type: str
    def __init__(self, namespace: Optional[str] = ..., type: Optional[str] = ..., id: Optional[str] = ...) -> None: ...

class ServicesReply(_message.Message):
    __slots__ = ["messages"]
    class Event(_message.Message):
        __slots__ = ["msg"]
        MSG_FIELD_NUMBER: ClassVar[int]
        msg: bytes
        def __init__(self, msg: Optional[bytes] = ...) -> None: ...
    class Events(_message.Message):
        __slots__ = ["events"]
        EVENTS_FIELD_NUMBER: ClassVar[int]
        events: _containers.RepeatedCompositeFieldContainer[ServicesReply.Event]
        def __init__(self, events: Optional[Iterable[Union[ServicesReply.Event, Mapping]]] = ...) -> None: ...
    class Node(_message.Message):
        __slots__ = ["services"]
        SERVICES_FIELD_NUMBER: ClassVar[int]
        services: _containers.RepeatedCompositeFieldContainer[ServicesReply.Service]
        def __init__(self, services: Optional[Iterable[Union[ServicesReply.Service, Mapping]]] = ...) -> None: ...
    class Service(_message.Message):
        __slots__ = ["events", "id", "state"]
        EVENTS_FIELD_NUMBER: ClassVar[int]
        ID_FIELD_NUMBER: ClassVar[int]
        STATE_FIELD_NUMBER: ClassVar[int]
        events: ServicesReply.Events
        id: str
        state: str
        def __init__(self, id: Optional[str] = ..., state: Optional[str] = ..., events: Optional[Union[ServicesReply.Events, Mapping]] = ...) -> None: ...
    MESSAGES_FIELD_NUMBER: ClassVar[int]
    messages: _containers.RepeatedCompositeFieldContainer[ServicesReply.Node]
    def __init__(self, messages: Optional[Iterable[Union[ServicesReply.Node, Mapping]]] = ...) -> None: ...

class VersionReply(_message.Message):
    __slots__ = ["messages"]
    class Info(_message.Message):
        __slots__ = ["tag"]
        TAG_FIELD_NUMBER: ClassVar[int]
        tag: str
        def __init__(self, tag: Optional[str] = ...) -> None: ...
    class Node(_message.Message):
        __slots__ = ["version"]
        VERSION_FIELD_NUMBER: ClassVar[int]
        version: VersionReply.Info
        def __init__(self, version: Optional[Union[VersionReply.Info, Mapping]] = ...) -> None: ...
    MESSAGES_FIELD_NUMBER: ClassVar[int]
    messages: _containers.RepeatedCompositeFieldContainer[VersionReply.Node]
    def __init__(self, messages: Optional[Iterable[Union[VersionReply.Node, Mapping]]] = ...) -> None: ...
