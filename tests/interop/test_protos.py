"""Our .proto files against the descriptors in Hadoop's jars."""

import re

import pytest
from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from mohair.wire import calls, pb
from tests.interop.hadoop import ROOT, java

pytestmark = pytest.mark.interop

ADMIN = "ResourceManagerAdministrationProtocol"
YARN, IPC = "org.apache.hadoop.yarn.proto.", "org.apache.hadoop.ipc.protobuf."
CLASSES = [
    *(YARN + name for name in ("ApplicationClientProtocol", "ApplicationMasterProtocol", "ResourceTracker")),
    *(YARN + name for name in ("ContainerManagementProtocol", "YarnSecurityTokenProtos", ADMIN)),
    *(IPC + name for name in ("RpcHeaderProtos", "IpcConnectionContextProtos", "ProtobufRpcEngine2Protos")),
    "org.apache.hadoop.hdfs.protocol.proto.ClientNamenodeProtocolProtos",
    YARN + "MRClientProtocol",
]
FIRST_PRIVATE_FIELD = 1000
PAGE = ROOT / "docs" / "protocol.md"
SERVICES = {
    "ApplicationClientProtocolService": "Client",
    "ApplicationMasterProtocolService": "Master",
    "ContainerManagementProtocolService": "Container",
}
RENAMED = {"NORMAL_DECOMMISSION": "NORMAL"}
# Our fields that keep a message as bytes, which on the wire is the same.
ENCODED = {
    "ContainerIdProto.app_attempt_id": "ApplicationAttemptIdProto",
    "ContainerStatusProto.capability": "ResourceProto",
    "AllocateResponseProto.allocated_containers": "ContainerProto",
    "AllocateResponseProto.completed_container_statuses": "ContainerStatusProto",
    "AllocateResponseProto.nm_tokens": "NMTokenProto",
    "RegisterApplicationMasterResponseProto.nm_tokens_from_previous_attempts": "NMTokenProto",
    "NodeHeartbeatResponseProto.containers_to_be_removed_from_nm": "ContainerIdProto",
}


@pytest.fixture(scope="module")
def hadoop_files(tmp_path_factory, probes):
    dump = tmp_path_factory.mktemp("descriptors") / "all"
    java(".", "Descriptors", dump, *CLASSES, classes=probes)
    files = {file.name: file for file in FileDescriptorSet.FromString(dump.read_bytes()).file}

    def load(name, pool):
        for dependency in files[name].dependency:
            load(dependency, pool)
        return pool.AddSerializedFile(files[name].SerializeToString())

    # A pool for each, since some of Hadoop's files define the same names.
    return [load(name, descriptor_pool.DescriptorPool()) for name in files]


def shape(field):
    if field.type == field.TYPE_BYTES and (held := ENCODED.get(f"{field.containing_type.name}.{field.name}")):
        return field.number, field.TYPE_MESSAGE, field.is_repeated, held, None
    of = field.message_type or field.enum_type
    default = None if field.message_type else field.default_value
    return field.number, field.type, field.is_repeated, of and of.name, default


def compare(ours, theirs):
    for field in ours.fields:
        if field.number >= FIRST_PRIVATE_FIELD:
            assert field.number not in theirs.fields_by_number
            continue
        twin = theirs.fields_by_name[field.name]
        assert shape(field) == shape(twin), field.full_name
        for value in field.enum_type.values if field.enum_type else ():
            assert twin.enum_type.values_by_name[RENAMED.get(value.name, value.name)].number == value.number
    for nested in ours.nested_types:
        compare(nested, theirs.nested_types_by_name[nested.name])


def test_every_message_is_hadoops(hadoop_files):
    files = sorted(hadoop_files, key=lambda file: file.package == "hadoop.yarn")  # HDFS has some of the same names.
    theirs = {name: message for file in files for name, message in file.message_types_by_name.items()}
    shared = [message for name, message in pb.DESCRIPTOR.message_types_by_name.items() if name.endswith("Proto")]
    assert len(shared) > 90
    for message in shared:
        compare(message, theirs[message.name])


def test_every_call_is_hadoops(hadoop_files):
    services = [service for file in hadoop_files for service in file.services_by_name.values()]
    theirs = {
        (
            s.name.removesuffix("Service").replace("Namenode", "").replace("MR", "HS"),
            m.name,
            m.input_type.name,
            m.output_type.name,
        )
        for s in services
        for m in s.methods
    }
    ours = {
        (call.protocol.rpartition(".")[2].removesuffix("PB"), call.name, call.request.__name__, call.response.__name__)
        for call in vars(calls).values()
        if isinstance(call, calls.Call) and not call.name.startswith("mohair")
    }
    assert ours
    assert ours <= theirs


def documented():
    """The verdict on each (protocol, method) and each (message, field), from the tables of docs/protocol.md."""
    rows = re.findall(r"^\| (\w+) \| (`.+?`) \| (Works|Refused|No effect) \|", PAGE.read_text(), re.MULTILINE)
    verdicts = [((owner, name), verdict) for owner, names, verdict in rows for name in re.findall(r"`(\w+)`", names)]
    assert len(dict(verdicts)) == len(verdicts)
    return dict(verdicts)


def test_the_docs_give_a_verdict_on_every_method_and_request_field(hadoop_files):
    verdicts, reached = documented(), set()

    def visit(message):
        for field in message.fields:
            if (key := (message.name.removesuffix("Proto"), field.name)) not in reached:
                reached.add(key)
                if verdicts.get(key) == "Works":
                    assert field.name in pb.DESCRIPTOR.message_types_by_name[message.name].fields_by_name, key
                    if field.message_type:
                        visit(field.message_type)

    for service in (service for file in hadoop_files for service in file.services_by_name.values()):
        for method in service.methods if service.name in SERVICES else ():
            reached.add(key := (SERVICES[service.name], method.name))
            if verdicts.get(key) == "Works":
                visit(method.input_type)
    assert reached == set(verdicts)
