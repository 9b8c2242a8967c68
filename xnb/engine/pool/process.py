"""One worker process, as the parent sees it: ask, wait, and survive whatever it does."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Protocol

from xnb.engine.pool import reaper
from xnb.engine.pool.machine import CoreWait
from xnb.model import jobs
from xnb.model.jobs import END_OF_LOG, Answer, FileRead, Hello, Job, Message, Position, Refused

START_TIMEOUT_S = 300
_MAX_STRETCH = 5  # of a time limit: a kernel that hangs in many threads keeps its own waiting
_TICK_S = 0.25
_HEAD_BYTES, _TAIL_BYTES = 16 << 10, 48 << 10
_WINDOWS_CRASHES = {
    0xC0000005: ("segfault", "an access violation"),
    0xC00000FD: ("segfault", "a stack overflow"),
    0xC0000409: ("abort", "a fail-fast abort"),
    0xC0000374: ("abort", "a corrupted heap"),
}


def describe_exit(code: int) -> tuple[str, str]:
    """Return the cause and the message for a process that ended with this status."""
    if crash := _WINDOWS_CRASHES.get(code & 0xFFFFFFFF):
        return crash[0], f"The process died of {crash[1]}."
    if sys.platform == "win32" and code == 3:
        return "abort", "The process exited with status 3, as abort() does on Windows."
    if code >= 0xC0000000:
        return "signal", f"The process died of the Windows exception 0x{code:08X}."
    if code >= 0:
        return "exit", f"The process exited with status {code}, and raised no exception."
    names = {each.value: each.name for each in signal.Signals}
    name = names.get(-code, f"signal {-code}")
    cause = {"SIGSEGV": "segfault", "SIGBUS": "segfault", "SIGABRT": "abort"}.get(name, "signal")
    return cause, f"The process died of {name}."


class _Log:
    """The start and the end of what a job printed, however much that was."""

    def __init__(self, pipe: int) -> None:
        self._lock = threading.Lock()
        self._complete = threading.Event()
        self._text, self._left_out = bytearray(), 0
        threading.Thread(target=self._drain, args=(pipe,), daemon=True).start()

    def _drain(self, pipe: int) -> None:
        with open(pipe, "rb", buffering=0) as stream:
            while chunk := stream.read(1 << 16):
                with self._lock:
                    self._text += chunk
                    if END_OF_LOG in self._text[1 - len(END_OF_LOG) - len(chunk) :]:
                        self._complete.set()
                    self._left_out += len(self._text[_HEAD_BYTES:-_TAIL_BYTES])
                    del self._text[_HEAD_BYTES:-_TAIL_BYTES]
        self._complete.set()

    def take(self) -> str:
        """Wait for the end of the job's output, and return it."""
        self._complete.wait(5)
        with self._lock:
            self._complete.clear()
            gap = b"\n[%d bytes left out]\n" % self._left_out if self._left_out else b""
            text = self._text[:_HEAD_BYTES] + gap + self._text[_HEAD_BYTES:]
            self._text, self._left_out = bytearray(), 0
        return text.replace(END_OF_LOG, b"").decode(errors="replace")


Streams = tuple[int, int, int]  # the child's ends of its input, its output and its errors


class Process(Protocol):
    pid: int

    def wait(self) -> int: ...


class Worker:
    """A process that does one job at a time, until a crash, a timeout or a poisoned device ends it."""

    def __init__(self, tag: str, start: Callable[[Streams], Process]) -> None:
        self.tag = tag  # of all that it starts
        self.jobs_done = 0
        self.excess_bytes = 0  # set from outside, to stop the job that holds so much
        self.waiting = CoreWait()  # updated from outside too
        self.on_read: Callable[[FileRead], None]  # set before it is sent a case
        self._hello: Hello | Refused | None = None
        self._messages: queue.SimpleQueue[Message | int] = queue.SimpleQueue()  # int: its exit
        self._position = Position()
        self._ended = threading.Event()
        (stdin, requests), (answers, stdout), (log, stderr) = os.pipe(), os.pipe(), os.pipe()
        self._requests = os.fdopen(requests, "wb")
        self._log = _Log(log)
        self._listener = threading.Thread(target=self._listen, args=(answers,), daemon=True)
        self._listener.start()
        try:
            self._process = start((stdin, stdout, stderr))
        except BaseException:
            self._requests.close()  # so that a fork which comes after Ctrl-C ends at once
            raise
        finally:
            for stream in (stdin, stdout, stderr):
                os.close(stream)
        self.pid = self._process.pid
        threading.Thread(target=self._await_end, daemon=True).start()

    @property
    def alive(self) -> bool:
        return not (self._ended.is_set() or self._requests.closed)

    def _listen(self, answers: int) -> None:
        with open(answers, "rb") as lines:
            for line in lines:
                # Python's start-up may print before the stream is ours.
                with contextlib.suppress(ValueError, TypeError, KeyError):
                    self._heard(jobs.decode(line))

    def _heard(self, message: Message) -> None:
        if isinstance(message, Position):  # a cell sends many, and nobody need wake for them
            self._position = message
        elif isinstance(message, FileRead):
            self.on_read(message)
        else:
            self._messages.put(message)

    def _await_end(self) -> None:
        status = self._process.wait()
        self._ended.set()
        self._listener.join(_TICK_S)  # for its last words; a descendant may hold the pipe open
        self._messages.put(status)

    def send(self, message: Message) -> None:
        with contextlib.suppress(OSError, ValueError):  # a death is noticed while waiting
            self._requests.write(jobs.encode(message) + b"\n")
            self._requests.flush()

    def ready(self) -> Hello | Refused:
        """Wait until it has loaded its case, and return what it then said."""
        if self._hello is None:
            reply, log = self._wait(START_TIMEOUT_S), self._log.take()
            if isinstance(reply, Answer):
                reply = Refused(f"The worker did not start. {reply.message}\n{log[-2000:]}")
            if isinstance(reply, Refused):
                self.close()
            self._hello = reply
        return self._hello

    def ask(self, job: Job, timeout_s: float) -> Answer:
        """Return the job's answer. A crash or a timeout is an answer too, and costs the process."""
        self._position = Position()
        self.send(job)
        self.jobs_done += 1
        began = time.monotonic()
        answer = self._wait(timeout_s)
        assert isinstance(answer, Answer)
        answer.seconds = answer.seconds or time.monotonic() - began
        answer.log = self._log.take()
        if answer.poisoned:
            self.close()
        return answer

    def _wait(self, timeout_s: float) -> Answer | Hello | Refused:
        began, self.excess_bytes = time.monotonic(), 0
        waited_before = self.waiting.seconds
        while True:
            try:
                message = self._messages.get(timeout=_TICK_S)
            except queue.Empty:
                message = None
            if isinstance(message, Answer | Hello | Refused):
                return message
            position, seconds = self._position, time.monotonic() - began
            waited = self.waiting.seconds - waited_before
            if isinstance(message, int):
                answer = Answer("crash", *describe_exit(message))
            elif seconds > min(timeout_s + waited, _MAX_STRETCH * timeout_s):
                phase = position.phase or "startup"
                text = f"No answer within {timeout_s:g} s, in the {phase} phase."
                answer = Answer("timeout", f"{phase}_timeout", text)
                answer.metrics["timeout_s"] = timeout_s
            elif self.excess_bytes:
                held = self.excess_bytes / 2**30
                text = f"Stopped at {held:.1f} GiB of memory, to spare the machine."
                answer = Answer("crash", "host_memory", text)
            else:
                continue
            self.close()
            return dataclasses.replace(answer, **vars(position), seconds=seconds)

    def close(self) -> None:
        self.close_all([self])

    @staticmethod
    def close_all(workers: list[Worker]) -> None:
        """End the workers and all that they started. Return once their devices are free."""
        workers = [worker for worker in workers if not worker._requests.closed]
        if not workers:
            return
        running = [worker.pid for worker in workers if not worker._ended.is_set()]
        reaper.kill(reaper.ProcessTree().below(running))
        reaper.kill_tagged(*(worker.tag for worker in workers))
        for worker in workers:
            worker._ended.wait(30)  # it may be stuck in a driver call
            with contextlib.suppress(OSError):
                worker._requests.close()
