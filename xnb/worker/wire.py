"""What parent and child agree on.

Requests and answers are JSON lines on the child's standard input and output. All that the
child or its compilers print goes to standard error, where END_OF_LOG closes each job's share.
"""

from __future__ import annotations

import json
import os
import sys
from typing import Any

END_OF_LOG = b"\x00xnb: end of log\x00"


class Channel:
    """The child's end. It takes the standard streams over, so no print can break a message."""

    def __init__(self) -> None:
        self._requests = os.fdopen(os.dup(0), "rb")
        self._answers = os.fdopen(os.dup(1), "wb")
        self._log = os.dup(2)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def receive(self) -> dict[str, Any]:
        line = self._requests.readline()
        if not line:
            os._exit(0)  # the parent is gone
        return json.loads(line)

    def send(self, **message: Any) -> None:
        # The leading newline ends a line that a killed process left unfinished.
        self._answers.write(f"\n{json.dumps(message)}\n".encode())
        self._answers.flush()

    def finish(self, **message: Any) -> None:
        for stream in (sys.stdout, sys.stderr):
            if not stream.closed:
                stream.flush()
        os.write(self._log, END_OF_LOG)
        self.send(**message)
