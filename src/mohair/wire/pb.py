"""The message classes of `protos/`, in a pool of their own. `pb.pyi` gives their types."""

import pkgutil

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

DESCRIPTOR = descriptor_pool.DescriptorPool().AddSerializedFile(pkgutil.get_data(__package__, "pb.binpb"))


def __getattr__(name: str) -> object:
    """Build each class when it is first used."""
    if name in DESCRIPTOR.message_types_by_name:
        value = message_factory.GetMessageClass(DESCRIPTOR.message_types_by_name[name])
        for nested in value.DESCRIPTOR.nested_types:  # Protobuf in plain Python leaves these out.
            setattr(value, nested.name, message_factory.GetMessageClass(nested))
    elif name in DESCRIPTOR.enum_types_by_name:
        value = EnumTypeWrapper(DESCRIPTOR.enum_types_by_name[name])
    else:
        raise AttributeError(name)
    globals()[name] = value
    return value
