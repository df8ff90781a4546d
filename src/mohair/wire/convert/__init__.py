"""Between `model`'s values and protobuf messages: `thing(value)` makes a message, `read_thing` a value.

Protobuf copies a message that is put into another, at several times the cost of setting its fields, so
`put_thing(message, value)` writes one in place. What is sent for every container is kept as bytes, by `encode_thing`
and `decode_thing`.
"""
