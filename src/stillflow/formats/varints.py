"""Whole numbers in as few bytes as they need, as tables and tensors of strings store their lengths."""


def varint(number: int) -> bytes:
    """Seven bits a byte, lowest first."""
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def varints(data: bytes, start: int, count: int) -> tuple[list[int], int]:
    """So many varints from `start` on, and where they end."""
    numbers: list[int] = []
    number = shift = 0
    while len(numbers) < count:
        if start >= len(data) or shift > 63:
            raise ValueError("a length is cut short or too long")
        number, shift = number | (data[start] & 0x7F) << shift, shift + 7
        if data[start] < 0x80:
            numbers.append(number)
            number = shift = 0
        start += 1
    return numbers, start
