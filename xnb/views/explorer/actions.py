"""Run what a button asks for as a notebook's cell would run, so that it can be interrupted."""

from __future__ import annotations

import contextlib
import io
import signal
import threading
from collections.abc import Callable

from xnb.model.errors import XnbError
from xnb.model.notes import notebook_kernel
from xnb.views.progress import bars_sent_to


def on_main_thread(work: Callable[[], None]) -> None:
    """JupyterLab's clicks arrive on a thread of their own, which no interrupt reaches."""
    kernel = notebook_kernel()
    if kernel is None or threading.current_thread() is threading.main_thread():
        work()
    else:
        kernel.io_loop.add_callback(work)


def outcome_of(action: Callable[[], str], show_bar: Callable[[str], None]) -> str:
    """The action's notes and its answer, or why there is none."""
    notes = io.StringIO()
    # Between cells the kernel ignores interrupts.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with bars_sent_to(show_bar), contextlib.redirect_stdout(notes):
            answer = action()
    except KeyboardInterrupt:
        answer = "Interrupted. What was finished is kept."
    except XnbError as error:
        answer = str(error)
    except Exception as error:  # a widget's traceback would go to a log that nobody has open
        answer = f"{type(error).__name__}: {error}"
    finally:
        signal.signal(signal.SIGINT, handler)
    return notes.getvalue() + answer
