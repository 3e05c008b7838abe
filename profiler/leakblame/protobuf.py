"""Protocol Buffers' wire format, as far as pprof needs it."""


def varint(number: int) -> bytes:
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])


def field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(max(value, 0))
    return varint(number << 3 | 2) + varint(len(value)) + value


def message(*values: int | bytes) -> bytes:
    return b"".join(field(number, value) for number, value in enumerate(values, 1))
