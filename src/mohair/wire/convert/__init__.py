"""Between `model`'s values and protobuf messages: `thing(value)` makes a message, `read_thing` a value.

Protobuf copies a message that is put into another, at several times the cost of setting its fields. So what is sent
for every container is written in place, by `put_thing(message, value)`.
"""
