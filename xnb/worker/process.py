"""One worker process, as the parent sees it: ask, wait, and survive whatever it does."""

from __future__ import annotations

import contextlib
import json
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

import psutil

from xnb.records import Json
from xnb.worker import reaper
from xnb.worker.wire import END_OF_LOG

START_TIMEOUT_S = 300
_TICK_S = 0.25
_HEAD_BYTES, _TAIL_BYTES = 16 << 10, 48 << 10
_WINDOWS_CRASHES = {
    0xC0000005: ("segfault", "an access violation"),
    0xC00000FD: ("segfault", "a stack overflow"),
    0xC0000409: ("abort", "a fail-fast abort"),
}


def detached() -> dict[str, Any]:
    """Popen arguments that keep Ctrl-C for the parent, which then ends its children."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}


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

    def __init__(self, pipe: IO[bytes]) -> None:
        self._lock = threading.Lock()
        self._complete = threading.Event()
        self._head, self._tail, self._size = b"", b"", 0
        threading.Thread(target=self._drain, args=(pipe,), daemon=True).start()

    def _drain(self, pipe: Any) -> None:
        carry = b""
        with pipe:
            while chunk := pipe.read1(1 << 20):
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
            text = self._head + b"\n[%d bytes left out]\n" % lost * bool(lost) + self._tail
            self._head, self._tail, self._size = b"", b"", 0
        return text.replace(END_OF_LOG, b"").decode(errors="replace")


@dataclass
class Limits:
    timeout_s: float
    is_greedy: Callable[[int], bool]  # given the bytes that a worker and its children hold


class Worker:
    """With `setup["fork"]`, the process stays and forks a fresh copy after each death."""

    def __init__(self, command: list[str], env: dict[str, str], setup: Json) -> None:
        self.env = env
        self.hello: Json | None = None
        self.jobs_done = 0
        self._forks = setup["fork"]
        self._messages: queue.SimpleQueue[Json] = queue.SimpleQueue()
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command, env=env, stdin=pipe, stdout=pipe, stderr=pipe, **detached()
        )
        assert self._process.stderr is not None
        self._log = _Log(self._process.stderr)
        threading.Thread(target=self._listen, daemon=True).start()
        self._send(setup)
        self._send({"do": "start"})

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                if line.startswith(b'{"'):  # Python's start-up may print before it is ours
                    with contextlib.suppress(ValueError):
                        self._messages.put(json.loads(line))
        self._messages.put({"died": self._process.wait()})

    def _send(self, message: Json) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError, ValueError):  # a death is noticed while waiting
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()

    def ready(self, limits: Limits) -> Json:
        """What the worker says of itself and the case, or `refused` with the reason."""
        if self.hello is None:
            hello = self._wait(Limits(START_TIMEOUT_S, limits.is_greedy), restart=False)
            if "status" in hello:
                hello["refused"] = (
                    f"The worker did not start. {hello['message']}\n{hello['log'][-2000:]}"
                )
            if "refused" in hello:
                self.close()
                return hello
            self.hello = hello
        return self.hello

    def ask(self, job: Json, limits: Limits) -> Json:
        """The job's answer. A crash or a timeout is an answer too, and costs the process."""
        self._send(job)
        self.jobs_done += 1
        answer = self._wait(limits, restart=True)
        if answer.pop("spoilt", False):
            self.recycle()
        return answer

    def recycle(self) -> None:
        if self.hello is not None:
            self._end(died=False, restart=True)

    def _wait(self, limits: Limits, *, restart: bool) -> Json:
        start = checked = time.monotonic()
        where: Json = {}
        while True:
            try:
                message = self._messages.get(timeout=_TICK_S)
            except queue.Empty:
                # A descendant may hold the pipe open, so its end is not enough to go by.
                message = {} if self.alive else {"died": self._process.returncode}
            now = time.monotonic()
            if "answer" in message:
                return message["answer"] | {"log": self._log.take(), "seconds": now - start}
            if "died" in message:
                status, (cause, text) = "crash", describe_exit(message["died"])
                break
            where = message or where
            if now - start > limits.timeout_s:
                phase = where.get("phase") or "startup"
                status, cause = "timeout", f"{phase}_timeout"
                text = f"No answer within {limits.timeout_s:g} s, in the {phase} phase."
                break
            if now - checked >= _TICK_S:
                checked = now
                if limits.is_greedy(held := self._memory()):
                    status, cause = "crash", "host_memory"
                    text = f"Stopped at {held / 2**30:.1f} GiB of memory, to spare the machine."
                    break
        log = self._end(died="died" in message, restart=restart)
        outcome = {"status": status, "cause": cause, "message": text}
        return where | outcome | {"log": log, "seconds": now - start}

    def _memory(self) -> int:
        held = 0
        with contextlib.suppress(psutil.Error):
            root = psutil.Process(self._process.pid)
            for process in [root] * (not self._forks) + reaper.descendants(root):
                held += process.memory_info().rss
        return held

    def _end(self, *, died: bool, restart: bool) -> str:
        """End the process that does the jobs, with its children. Returns its last output."""
        self.hello, self.jobs_done = None, 0
        if restart and self._forks and self.alive:
            reaper.kill_tagged(self.env[reaper.TAG], spare=self._process.pid)
            with contextlib.suppress(queue.Empty):
                while not died:
                    died = "died" in self._messages.get(timeout=10)
                log = self._log.take()
                self._send({"do": "start"})
                return log
        self.close()
        return self._log.take()

    def close(self) -> None:
        reaper.kill_tagged(self.env[reaper.TAG])
        self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # stuck in a driver call
            self._process.wait(30)
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):
            self._process.stdin.close()
