"""The framing of TFRecord and event files."""

import struct

import google_crc32c


def masked_checksum(data: bytes) -> int:
    """CRC-32C, rotated and offset so that data which holds checksums still checks well."""
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    return b"".join(part + struct.pack("<I", masked_checksum(part)) for part in (length, payload))
