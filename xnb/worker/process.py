"""One worker process, as the parent sees it: ask, wait, and survive whatever it does."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import signal
import threading
import time

from xnb.records import Json
from xnb.worker import reaper
from xnb.worker.launcher import START_TIMEOUT_S, Launcher
from xnb.worker.wire import END_OF_LOG

_TICK_S = 0.25
_HEAD_BYTES, _TAIL_BYTES = 16 << 10, 48 << 10
_WINDOWS_CRASHES = {
    0xC0000005: ("segfault", "an access violation"),
    0xC00000FD: ("segfault", "a stack overflow"),
    0xC0000409: ("abort", "a fail-fast abort"),
}


def describe_exit(code: int) -> tuple[str, str]:
    """A cause and a message."""
    if crash := _WINDOWS_CRASHES.get(code & 0xFFFFFFFF):
        return crash[0], f"The process died of {crash[1]}."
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
        self._head, self._tail, self._size = b"", b"", 0
        threading.Thread(target=self._drain, args=(pipe,), daemon=True).start()

    def _drain(self, pipe: int) -> None:
        carry = b""
        with open(pipe, "rb", buffering=0) as stream:
            while chunk := stream.read(1 << 16):
                with self._lock:
                    room = _HEAD_BYTES - len(self._head)
                    self._head += chunk[:room]
                    self._tail = (self._tail + chunk[room:][-_TAIL_BYTES:])[-_TAIL_BYTES:]
                    self._size += len(chunk)
                if END_OF_LOG in carry + chunk:
                    self._complete.set()
                carry = (carry + chunk[-len(END_OF_LOG) :])[1 - len(END_OF_LOG) :]
        self._complete.set()

    def take(self) -> str:
        self._complete.wait(5)
        with self._lock:
            self._complete.clear()
            lost = self._size - len(self._head) - len(self._tail)
            gap = b"\n[%d bytes left out]\n" % lost if lost else b""
            text = self._head + gap + self._tail
            self._head, self._tail, self._size = b"", b"", 0
        return text.replace(END_OF_LOG, b"").decode(errors="replace")


class Worker:
    """It does one job at a time, until a crash, a timeout or a spoilt device ends it."""

    def __init__(self, launcher: Launcher, tag: str, env: dict[str, str], setup: Json) -> None:
        self.jobs_done = 0
        self.excess_bytes = 0  # set from outside, to stop the job that holds so much
        self._tag = tag
        self._hello: Json | None = None
        self._messages: queue.SimpleQueue[Json] = queue.SimpleQueue()
        self._ended = threading.Event()
        (stdin, requests), (answers, stdout), (log, stderr) = os.pipe(), os.pipe(), os.pipe()
        self._requests = os.fdopen(requests, "wb")
        self._log = _Log(log)
        self._listener = threading.Thread(target=self._listen, args=(answers,), daemon=True)
        self._listener.start()
        try:
            self._process = launcher.start([stdin, stdout, stderr], env | {reaper.TAG: tag})
        finally:
            for stream in (stdin, stdout, stderr):
                os.close(stream)
        self.pid = self._process.pid
        threading.Thread(target=self._await_end, daemon=True).start()
        self._send(setup)

    @property
    def alive(self) -> bool:
        return not (self._ended.is_set() or self._requests.closed)

    def _listen(self, answers: int) -> None:
        with open(answers, "rb") as lines:
            for line in lines:
                if line.startswith(b'{"'):  # Python's start-up may print before it is ours
                    with contextlib.suppress(ValueError):
                        self._messages.put(json.loads(line))

    def _await_end(self) -> None:
        status = self._process.wait()
        self._ended.set()
        self._listener.join(_TICK_S)  # for its last words; a descendant may hold the pipe open
        self._messages.put({"died": status})

    def _send(self, message: Json) -> None:
        with contextlib.suppress(OSError, ValueError):  # a death is noticed while waiting
            self._requests.write(json.dumps(message).encode() + b"\n")
            self._requests.flush()

    def ready(self) -> Json:
        """What the worker says of itself and the case, or `refused` with the reason."""
        if self._hello is None:
            self._hello = hello = self._wait(START_TIMEOUT_S)
            if "status" in hello:
                hello["refused"] = (
                    f"The worker did not start. {hello['message']}\n{hello['log'][-2000:]}"
                )
            if "refused" in hello:
                self.close()
        return self._hello

    def ask(self, job: Json, timeout_s: float) -> Json:
        """The job's answer. A crash or a timeout is an answer too, and costs the process."""
        self._send(job)
        self.jobs_done += 1
        answer = self._wait(timeout_s)
        if answer.pop("spoilt", False):
            self.close()
        return answer

    def _wait(self, timeout_s: float) -> Json:
        start, self.excess_bytes = time.monotonic(), 0
        where: Json = {}
        while True:
            try:
                message = self._messages.get(timeout=_TICK_S)
            except queue.Empty:
                message = {}
            now = time.monotonic()
            if "answer" in message:
                return message["answer"] | {"log": self._log.take(), "seconds": now - start}
            if "died" in message:
                status, (cause, text) = "crash", describe_exit(message["died"])
                break
            where = message or where
            if now - start > timeout_s:
                phase = where.get("phase") or "startup"
                status, cause = "timeout", f"{phase}_timeout"
                where["metrics"] = {"timeout_s": timeout_s}
                text = f"No answer within {timeout_s:g} s, in the {phase} phase."
                break
            if held := self.excess_bytes:
                status, cause = "crash", "host_memory"
                text = f"Stopped at {held / 2**30:.1f} GiB of memory, to spare the machine."
                break
        self.close()
        outcome = {"status": status, "cause": cause, "message": text}
        return where | outcome | {"log": self._log.take(), "seconds": now - start}

    def close(self) -> None:
        """End it, with all that it started."""
        if self._requests.closed:
            return
        if not self._ended.is_set():
            reaper.kill(reaper.ProcessTree().below([self.pid]))
        reaper.kill_tagged(self._tag)
        self.join()

    def join(self) -> None:
        """For a worker that was killed: until it is gone, and has let go of its device."""
        self._ended.wait(30)  # it may be stuck in a driver call
        with contextlib.suppress(OSError):
            self._requests.close()
