"""The message classes of `protos/`, in a pool of their own. `pb.pyi` gives their types."""

import pkgutil

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

DESCRIPTOR = descriptor_pool.DescriptorPool().AddSerializedFile(pkgutil.get_data(__package__, "pb.binpb"))


def __getattr__(name: str) -> object:
    """Build each class when it is first used."""
    if name in DESCRIPTOR.message_types_by_name:
        value = message_factory.GetMessageClass(DESCRIPTOR.message_types_by_name[name])
    elif name in DESCRIPTOR.enum_types_by_name:
        value = EnumTypeWrapper(DESCRIPTOR.enum_types_by_name[name])
    else:
        raise AttributeError(name)
    globals()[name] = value
    return value
