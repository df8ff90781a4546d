"""The runner's end of one tunnel: it moves bytes between descriptors and the caller's calls, and never blocks."""

import os
import select
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from mohair.model.tunnels import WINDOW_BYTES, Read, TunnelReply, Write
from mohair.runner.children import Children
from mohair.system.common import PIPE_BYTES, reuse_large_blocks, widen_pipe

Answer = Callable[[TunnelReply], object]

_READ_BYTES = WINDOW_BYTES // 2
_LAST_BYTES = 3 << 20  # More than a window and a pipe hold.


class Tunnel:
    """Reads its `outputs`, which are stdout and perhaps stderr, and writes to `sink`. All are distinct descriptors.

    It closes them, and calls `end_input` before it closes `sink` at the end of the input. `copy` gets the output too.
    The caller is told the `exit_code` once that is set and the outputs have ended, and it then `is_over`.
    """

    def __init__(
        self,
        children: Children,
        outputs: Sequence[int],
        sink: int,
        end_input: Callable[[int], object] | None = None,
        copy: Callable[[bytes], object] | None = None,
    ) -> None:
        reuse_large_blocks()
        self.called_s = time.monotonic()
        self.exit_code: int | None = None
        self.why = ""
        self.has_terminal = os.isatty(sink)
        self.is_over = False
        self.has_all_input = False
        self.sink: int | None = sink
        self._children = children
        self._end_input = end_input
        self._copy = copy
        self._outputs = dict(enumerate(outputs))
        self._unread = bytearray(), bytearray()
        self._offsets = [0, 0]  # Of the first byte that is unread.
        self._unwritten = bytearray()
        self._received_bytes = 0
        self._reading: Answer | None = None
        self._writing: Answer | None = None
        self._watched: set[int] = set()
        for descriptor in (*outputs, sink):
            os.set_blocking(descriptor, False)
        self._settle()

    def read(self, read: Read, answer: Answer) -> None:
        for stream, offset in enumerate(read.offsets):
            taken_bytes = min(max(offset - self._offsets[stream], 0), len(self._unread[stream]))
            del self._unread[stream][:taken_bytes]
            self._offsets[stream] += taken_bytes
        if self._reading:
            self._reading(TunnelReply())
        self._reading = answer
        self._settle()

    def write(self, write: Write, answer: Answer) -> None:
        if write.offset == self._received_bytes and not self.has_all_input and len(self._unwritten) < WINDOW_BYTES:
            self._received_bytes += len(write.data)
            self._unwritten += write.data
            self.has_all_input = not write.data
        elif write.offset >= self._received_bytes and not self.has_all_input:
            answer(TunnelReply(failure="the input is out of order"))
            return
        if self._writing:
            self._writing(TunnelReply())
        self._writing = answer
        self._give_input()

    def set_exit(self, exit_code: int, why: str = "") -> None:
        if self.exit_code is None:
            self.exit_code, self.why = exit_code, why
            self._settle()

    def hang_up(self) -> None:
        """Take what output there is, and close the descriptors. The caller can still read that."""
        for stream in list(self._outputs):
            while len(self._unread[stream]) < _LAST_BYTES and self._receive(stream):
                pass
        for descriptor in self._outputs.values():
            self._close(descriptor)
        self._outputs.clear()
        self._close_sink()
        self._settle()

    def refuse_calls(self, failure: str) -> None:
        for answer in filter(None, (self._reading, self._writing)):
            answer(TunnelReply(failure=failure))
        self._reading = self._writing = None

    def _take_output(self, stream: int) -> None:
        self._receive(stream)
        self._settle()

    def _receive(self, stream: int) -> bool:
        try:
            data = os.read(self._outputs[stream], _READ_BYTES)
        except BlockingIOError:
            return False
        except OSError:  # That is how a terminal ends, and a connection that is reset.
            data = b""
        if len(data) == PIPE_BYTES:
            widen_pipe(self._outputs[stream])
        if not data:
            self._close(self._outputs.pop(stream))
        elif self._copy:
            self._copy(data)
        self._unread[stream].extend(data)
        return bool(data)

    def _give_input(self) -> None:
        if self.sink is not None and self._unwritten:
            if len(self._unwritten) > PIPE_BYTES:
                widen_pipe(self.sink)
            try:
                del self._unwritten[: os.write(self.sink, self._unwritten)]
            except BlockingIOError:
                pass
            except OSError:
                self._close_sink()
        if self.sink is not None and self.has_all_input and not self._unwritten:
            if self._end_input:
                with suppress(OSError):
                    self._end_input(self.sink)
            self._unwritten.clear()
            self._close_sink()
        self._settle()

    def _settle(self) -> None:
        """Answer the calls that can now be answered, and watch the descriptors that there is work for."""
        has_ended = self.exit_code is not None and not self._outputs
        if self._reading and (has_ended or any(self._unread)):
            answer, self._reading, self.is_over = self._reading, None, has_ended
            output, exit_code = (bytes(self._unread[0]), bytes(self._unread[1])), self.exit_code if has_ended else None
            answer(TunnelReply(is_done=True, output=output, exit_code=exit_code, why=self.why))
        if self._writing and (self.sink is None or (len(self._unwritten) < WINDOW_BYTES and not self.has_all_input)):
            answer, self._writing = self._writing, None
            is_taken = self.sink is not None or (self.has_all_input and not self._unwritten)
            answer(TunnelReply(is_done=is_taken, failure="" if is_taken else "nothing reads the input any more"))
        has_room = sum(map(len, self._unread)) < WINDOW_BYTES
        for stream, descriptor in self._outputs.items():
            self._watch(descriptor, partial(self._take_output, stream) if has_room else None, select.POLLIN)
        if self.sink is not None:
            self._watch(self.sink, self._give_input if self._unwritten else None, select.POLLOUT)

    def _watch(self, descriptor: int, handle: Callable[[], object] | None, event: int = 0) -> None:
        if handle and descriptor not in self._watched:
            self._watched.add(descriptor)
            self._children.add_reader(descriptor, handle, event)
        elif not handle and descriptor in self._watched:
            self._watched.remove(descriptor)
            self._children.remove_reader(descriptor)

    def _close_sink(self) -> None:
        if self.sink is not None:
            self._close(self.sink)
            self.sink = None

    def _close(self, descriptor: int) -> None:
        self._watch(descriptor, None)
        os.close(descriptor)
