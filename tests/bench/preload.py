"""Times PyTorch with and without the preload. preload_worker.py does the work.

The two cases stay alive side by side and take turns, in an order that changes each round, so that
a drift of the GPU's clock or of the host's load falls on both alike."""

import subprocess
import sys
from pathlib import Path

from support import BUILD, clean_environment
from support.cuda_ipc import PRELOAD

TRAINING_ROUNDS = 40
IMPORT_ROUNDS = 15
UNDER_PRELOAD = ["env", f"LD_PRELOAD={BUILD / PRELOAD}"]
# The process becomes PID 1 of its own namespace, and gets its own /dev/shm.
CONTAINER = [
    *("unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--ipc"),
    *("sh", "-c", 'mount -t tmpfs shm /dev/shm && exec "$@"', "-"),
]
CASES = {"": [*CONTAINER, *UNDER_PRELOAD], "-baseline": []}
ALLOCATORS = {"import": "expandable_segments:False", "segments": "expandable_segments:True"}


class Worker:
    def __init__(self, stack, prefix, env):
        command = [*prefix, sys.executable, Path(__file__).with_name("preload_worker.py")]
        self.process = subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        stack.enter_context(self.process)

    def __call__(self, *words):
        print(*words, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, f"the worker ended at '{words[0]}'"
        return answer.strip()


def in_turns(rounds):
    for number in range(rounds):
        yield from (CASES if number % 2 else reversed(CASES))


def time_training(exporters, samples):
    for case in in_turns(5):
        exporters[case]("train")
    for case in in_turns(TRAINING_ROUNDS):
        samples[f"preload-training{case}"].append(int(exporters[case]("train")))


def time_imports(name, exporters, importers, samples):
    for case in in_turns(IMPORT_ROUNDS):
        handles = exporters[case]("share")
        samples[f"preload-{name}{case}"].append(int(importers[case]("receive", handles)))
        # PyTorch sends no more events once a thousand are in use, so each round has new tensors.
        exporters[case]("free")


def measure(stack, daemon, samples):
    """Adds the samples preload-NAME and preload-NAME-baseline, and yields each NAME when it is
    complete."""
    pairs = {}
    # All workers start at once, since importing PyTorch takes seconds.
    for name, allocator in ALLOCATORS.items():
        env = clean_environment(**daemon.env, PYTORCH_CUDA_ALLOC_CONF=allocator)
        pairs[name] = [
            {case: Worker(stack, prefix, env) for case, prefix in CASES.items()} for _ in range(2)
        ]
    # One that is still starting CUDA would hold up the others' calls to the driver.
    for sides in pairs.values():
        for workers in sides:
            for worker in workers.values():
                worker("free")
    for name, (exporters, importers) in pairs.items():
        time_imports(name, exporters, importers, samples)
        yield name
    time_training(pairs["import"][0], samples)
    yield "training"
