"""The socket on which the two sides of a program meet."""

import contextlib
import json
import os
import threading
import time
from multiprocessing.connection import Client, Listener

PATIENCE_SECONDS = 100


def connect(role, path):
    if role == "export":
        os.umask(0)
        with Listener(path) as listener:
            return listener.accept()
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
            return Client(path)
        time.sleep(0.02)
    raise TimeoutError("the exporter does not listen")


def end_with_input():
    os.read(0, 1)
    os._exit(0)


@contextlib.contextmanager
def meet(role, path):
    """Gives the connection. A failure becomes the program's answer, and it ends with its test."""
    threading.Thread(target=end_with_input, daemon=True).start()
    try:
        with connect(role, path) as connection:
            yield connection
    except Exception as error:
        print(json.dumps({"error": repr(error)}), flush=True)
