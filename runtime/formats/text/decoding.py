"""Decompression and transcoding of text files to UTF-8."""

import codecs

import numpy as np
import pyarrow as pa

from mrql.common.errors import Error
from mrql.common.records import record
from mrql.planner.settings import MB
from mrql.runtime.filesystem.files import CODECS, File, detect_codec, translate_read_errors
from mrql.runtime.filesystem.read_ahead import ReadAhead
from mrql.runtime.formats.text.blocks import BLOCK_BYTES
from mrql.runtime.kernels.array_types import Bytes
from mrql.runtime.sources.options import Options

_ASSUMED_COMPRESSION_RATIO = 4


@record()
class TextDecoder:
    """The options for decoding files to UTF-8. All offsets count bytes of the decoded text."""

    compression: str
    encoding: str
    max_line_bytes: int

    @classmethod
    def from_options(cls, options: Options, default_max_line_bytes: int = 128 * MB) -> TextDecoder:
        compression = options.get_choice(
            "compression", "auto", "none", *dict.fromkeys(CODECS.values())
        )
        try:
            encoding = codecs.lookup(options.get_text("encoding") or "utf-8").name
            bytes(4).decode(encoding)  # Rejects non-text codecs, such as zip.
        except LookupError, ValueError:
            raise options.make_value_error(
                "encoding", "a codec, such as 'cp1252' or 'utf-16'"
            ) from None
        max_line_bytes = options.get_integer(
            "max_line_size", "maximum_line_size", "maximum_object_size", minimum=1
        )
        return cls(
            compression or "auto",
            encoding.removesuffix("-sig"),
            max_line_bytes or default_max_line_bytes,
        )

    def get_codec(self, file: File) -> str | None:
        if self.compression == "auto":
            return detect_codec(file.path) if file.size else None
        return None if self.compression == "none" else self.compression

    def is_seekable(self, file: File) -> bool:
        """Whether `file` is uncompressed UTF-8, so that reading can start at any offset."""
        return self.encoding == "utf-8" and not self.get_codec(file)

    def estimate_size(self, file: File) -> int:
        return file.size * (_ASSUMED_COMPRESSION_RATIO if self.get_codec(file) else 1)

    def read_prefix(self, file: File, byte_count: int) -> bytes:
        if self.is_seekable(file):
            return file.read(0, byte_count)
        with translate_read_errors(file.name), TextStream(self, file, 0) as stream:
            return stream.read(byte_count)


class TextStream:
    """The decoded text of `file` from offset `start`. A short read means end of file."""

    def __init__(self, decoder: TextDecoder, file: File, start: int) -> None:
        self._file, self._encoding = file, decoder.encoding
        self._raw_stream = file.open()
        codec = decoder.get_codec(file)
        self._byte_stream = self._raw_stream
        if codec:
            self._byte_stream = ReadAhead(pa.CompressedInputStream(self._raw_stream, codec))
        self._incremental_decoder = codecs.getincrementaldecoder(decoder.encoding)()
        self._decoded = bytearray()
        self._line_number = 1
        if decoder.is_seekable(file):
            self._raw_stream.seek(min(start, file.size))
            return
        while start > 0 and (skipped := self.read(min(start, BLOCK_BYTES))):
            start -= len(skipped)

    def __enter__(self) -> TextStream:
        return self

    def __exit__(self, *exception: object) -> None:
        self._byte_stream.close()

    def read(self, byte_count: int) -> bytes:
        data = np.empty(byte_count, np.uint8)
        return data[: self.read_into(data)].tobytes()

    def read_into(self, target: Bytes) -> int:
        if self._encoding == "utf-8":
            byte_count = int(self._byte_stream.readinto(target))
        else:
            while len(self._decoded) < len(target) and self._decode_more():
                pass
            byte_count = min(len(target), len(self._decoded))
            target[:byte_count] = np.frombuffer(self._decoded[:byte_count], np.uint8)
            del self._decoded[:byte_count]
        self._file.verify_stream(self._raw_stream)
        return byte_count

    def _decode_more(self) -> bool:
        encoded = self._byte_stream.read(1 << 16)
        try:
            text = self._incremental_decoder.decode(encoded, not encoded)
        except UnicodeDecodeError as error:
            valid_prefix = error.object[: error.start].decode(self._encoding, "replace")
            raise make_encoding_error(
                self._file, self._line_number + valid_prefix.count("\n"), self._encoding
            ) from None
        self._line_number += text.count("\n")
        self._decoded += text.encode()
        return bool(encoded)


def make_encoding_error(file: File, line: int, encoding: str) -> Error:
    message = f"{file.name}, line {line}: the text is not valid {encoding.upper()}"
    return Error(message, hint="name the file's encoding, as in encoding = 'cp1252' or 'utf-16'")
