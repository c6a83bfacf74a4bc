"""Length-prefixed messages over a socket between the coordinator and one worker."""

import socket
import struct
from collections import deque

FRAME_HEADER = struct.Struct("<Q")
HEARTBEAT = b""
_READ_SIZE = 1 << 16


def encode_frame(message: bytes) -> bytes:
    return FRAME_HEADER.pack(len(message)) + message


class Channel:
    """The coordinator's end. It is non-blocking, so an unresponsive worker cannot stall it."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.connection = connection
        self._read_buffer = bytearray()
        self._write_queue: deque[memoryview] = deque()

    def send(self, message: bytes) -> None:
        self._write_queue.append(memoryview(encode_frame(message)))

    def flush(self) -> bool:
        """Write until the socket would block, and return whether unsent data remains."""
        try:
            while self._write_queue:
                sent_bytes = self.connection.send(self._write_queue[0])
                if remainder := self._write_queue.popleft()[sent_bytes:]:
                    self._write_queue.appendleft(remainder)
        except BlockingIOError:
            pass
        except ConnectionError:  # `receive` reports it.
            self._write_queue.clear()
        return bool(self._write_queue)

    def receive(self) -> list[bytes] | None:
        """Return the fully received messages, or None if the peer closed the connection."""
        try:
            data = self.connection.recv(_READ_SIZE)
        except BlockingIOError:
            return []
        except ConnectionError:
            return None
        if not data:
            return None
        self._read_buffer += data
        messages = []
        while len(self._read_buffer) >= FRAME_HEADER.size:
            end = FRAME_HEADER.size + FRAME_HEADER.unpack_from(self._read_buffer)[0]
            if len(self._read_buffer) < end:
                break
            messages.append(bytes(self._read_buffer[FRAME_HEADER.size : end]))
            del self._read_buffer[:end]
        return messages
