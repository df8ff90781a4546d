"""Between `model`'s values and protobuf messages: `thing(value)` makes a message, `read_thing` a value."""
