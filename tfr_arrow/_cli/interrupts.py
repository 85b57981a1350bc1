"""Make Ctrl-C stick. Python drops a KeyboardInterrupt that lands in a finaliser or in a callback from C."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

REPEAT_SECONDS = 0.3


@contextmanager
def insisting_on_ctrl_c() -> Iterator[None]:
    """After Ctrl-C, raise KeyboardInterrupt again until the block is left, but never into a clean-up."""
    pressed, left = threading.Event(), threading.Event()

    def repeat() -> None:
        while not left.wait(REPEAT_SECONDS):
            _thread.interrupt_main()

    def on_interrupt(*details: object) -> None:
        if left.is_set() or (pressed.is_set() and sys.exception()):
            return
        if not pressed.is_set():
            pressed.set()
            threading.Thread(target=repeat, daemon=True).start()
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, on_interrupt)
    try:
        yield
    finally:
        left.set()
