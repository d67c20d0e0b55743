"""Writes tar archives, recordio and Paddle's tensors, sharing no code with the program."""

import gzip
import io
import struct
import tarfile
import zlib

DIALECTS = [
    f"{dialect}-{compressor}"
    for dialect in ("fluid", "go", "python")
    for compressor in ("none", "snappy", "gzip")
] + ["mxnet", "mxnet-labelled"]

CRC32C = []
for byte in range(256):
    for _ in range(8):
        byte = byte >> 1 ^ (0x82F63B78 if byte & 1 else 0)
    CRC32C.append(byte)


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = CRC32C[(crc ^ byte) & 255] ^ crc >> 8
    return crc ^ 0xFFFFFFFF


def masked(data):
    crc = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def pieces(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


def snappy(data):
    """A valid block that is all literals."""
    return varint(len(data)) + b"".join(bytes([len(p) - 1 << 2]) + p for p in pieces(data, 60))


def compress(dialect, payload):
    if dialect == "python":
        return snappy(payload)
    out = b"snappy\0" if dialect == "fluid" else b"\xff\x06\0\0sNaPpY"
    for number, piece in enumerate(pieces(payload, 3000)):
        packed = number % 2 == 0
        data = snappy(piece) if packed else piece
        if dialect == "fluid":
            out += struct.pack(">BHI", packed, len(data), masked(piece)) + data
        else:
            out += struct.pack("<II", (len(data) + 4) << 8 | (not packed), masked(piece)) + data
    return out


def paddle_chunk(kind, records):
    dialect, compressor = kind.split("-")
    payload = b"".join(struct.pack("<I", len(record)) + record for record in records)
    if compressor != "none":
        payload = gzip.compress(payload) if compressor == "gzip" else compress(dialect, payload)
    number = ["none", "snappy", "gzip"].index(compressor)
    words = {
        "fluid": lambda: (len(records), zlib.crc32(payload), number, len(payload)),
        "go": lambda: (zlib.crc32(payload), number, len(payload), len(records)),
        "python": lambda: (len(records), crc32c(payload), number + 1, len(payload)),
    }[dialect]()
    return struct.pack("<5I", 0x01020304, *words) + payload


def mxnet_record(record):
    magic = struct.pack("<I", 0xCED7230A)
    parts = [b""]
    for word in pieces(record, 4):
        if word == magic:
            parts.append(b"")
        else:
            parts[-1] += word
    flags = [0] if len(parts) == 1 else [1, *[2] * (len(parts) - 2), 3]
    return b"".join(
        magic + struct.pack("<I", flag << 29 | len(part)) + part + bytes(-len(part) % 4)
        for flag, part in zip(flags, parts, strict=True)
    )


def recordio(kind, records, per_chunk=50):
    if kind == "mxnet":
        return b"".join(map(mxnet_record, records))
    if kind == "mxnet-labelled":  # the id is the magic number, so each record is split
        head = struct.pack("<IfQQ", 0, 1.0, 0xCED7230A, 0)
        return b"".join(mxnet_record(head + record) for record in records)
    return b"".join(paddle_chunk(kind, chunk) for chunk in pieces(records, per_chunk))


def tensor(code, rows, sequences=False):
    """From a list of rows, with struct's code q or f. As sequences they may differ in length."""
    values = [value for row in rows for value in row]
    shape = (len(values), 1) if sequences else (len(rows), len(rows[0]))
    out = struct.pack("<IQ", 0, sequences)
    if sequences:
        offsets = [0]
        for row in rows:
            offsets.append(offsets[-1] + len(row))
        out += struct.pack(f"<Q{len(offsets)}Q", 8 * len(offsets), *offsets)
    description = bytes([8, {"q": 3, "f": 5}[code]]) + b"".join(b"\x10" + varint(n) for n in shape)
    out += struct.pack("<Ii", 0, len(description)) + description
    return out + struct.pack(f"<{len(values)}{code}", *values)


def tensor_record(*tensors):
    return struct.pack("<I", len(tensors)) + b"".join(tensors)


def tar(members, mode="w"):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode=mode) as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return out.getvalue()
