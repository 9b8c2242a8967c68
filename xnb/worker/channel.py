"""The worker's end of the exchange that `model/jobs.py` describes."""

from __future__ import annotations

import os
import sys

from xnb.model.jobs import END_OF_LOG, Message, decode, encode


class Channel:
    """It takes the standard streams over, so that no print can break a message."""

    def __init__(self) -> None:
        self._requests = os.fdopen(os.dup(0), "rb")
        self._answers = os.fdopen(os.dup(1), "wb")
        self._log = os.dup(2)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def receive(self) -> Message:
        line = self._requests.readline()
        if not line:
            os._exit(0)  # the parent is gone
        return decode(line)

    def send(self, message: Message) -> None:
        # The leading newline ends a line that Python's start-up may have left unfinished.
        self._answers.write(b"\n" + encode(message) + b"\n")
        self._answers.flush()

    def finish(self, message: Message) -> None:
        """Close the job's log, and send its last message."""
        for stream in (sys.stdout, sys.stderr):
            if not stream.closed:
                stream.flush()
        os.write(self._log, END_OF_LOG)
        self.send(message)
