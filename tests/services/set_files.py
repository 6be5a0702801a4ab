"""The files of the embedded online store, read and changed as docs/formats.md describes them."""

import contextlib
import sqlite3
import struct
import zlib


def set_files(warehouse):
    return sorted((warehouse / "online").glob("*.db"))


def decode(block):
    [count] = struct.unpack_from("<I", block)
    data, start = block[4 + 12 * count :], 0
    for _, key_end, value_end in struct.iter_unpack("<III", block[4 : 4 + 12 * count]):
        yield data[start:key_end], data[key_end:value_end]
        start = value_end


def encode(entries):
    slots, data = b"", b""
    for key in sorted(entries, key=zlib.crc32):
        slots += struct.pack("<III", zlib.crc32(key), len(data + key), len(data + key + entries[key]))
        data += key + entries[key]
    return struct.pack("<I", len(entries)) + slots + data


def read(file):
    with contextlib.closing(sqlite3.connect(file)) as connection:
        blocks = connection.execute("SELECT entries FROM blocks").fetchall()
    return dict(entry for [block] in blocks for entry in decode(block))


@contextlib.contextmanager
def changed(file):
    """Yields the entries, and writes them back as one block. The set's checksum stays as it is."""
    entries = read(file)
    yield entries
    with contextlib.closing(sqlite3.connect(file)) as connection, connection:
        connection.execute("DELETE FROM blocks")
        connection.execute("INSERT INTO blocks VALUES (0, ?)", [encode(entries)])
