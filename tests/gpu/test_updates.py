"""A trainer updates rollout workers, which read the weights through a captured CUDA graph on a
real GPU, and directly in host memory otherwise. Every element of a step has the same value."""

import os
import random
import time

import pytest

from support import MIB, eventually
from support.pytorch import TorchScript

COMMON = """
import json, os, sys, threading, warnings, torch, gdrclient, gdrclient.torch as shared
warnings.simplefilter("error", RuntimeWarning)
torch.set_num_threads(1)
client = gdrclient.Client()
# The trainer writes here which step it has finished sending, to show up a stale read.
sent = torch.from_dlpack(client.attach("sent").view("int64", [1]))

def value(step, trainer):
    return (step + 100 * trainer) % 251

def say(**facts):
    print(json.dumps(facts), flush=True)

def usage():
    pages = int(open("/proc/self/statm").read().split()[1])
    on_gpu = [0, 0]
    if DEVICE == "cuda":
        on_gpu = [torch.cuda.memory_reserved(), -torch.cuda.mem_get_info()[0]]
    return [len(os.listdir("/proc/self/fd")), pages * os.sysconf("SC_PAGESIZE"), *on_gpu]
"""
TRAINER = """
sizes = [1 << 23, 1 << 20, 5, 1 << 23] if DEVICE == "cuda" else [1 << 14, 5, 1 << 14]
master = {str(i): torch.zeros(size, device=DEVICE) for i, size in enumerate(sizes)}
sender = shared.WeightSender("policy", in_place=IN_PLACE, dtype=torch.bfloat16)

def train_and_send(step, trainer=0):
    for tensor in master.values():
        tensor.fill_(value(step, trainer))
    sender.send(master, step, metadata=trainer)
    sent[0] = step
"""
ROLLOUT = """
receiver = shared.WeightReceiver("policy")
weights = list(receiver.state.values())

def forward():
    return torch.stack([end for tensor in weights for end in tensor.aminmax()])

result = forward()
if DEVICE == "cuda":
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = forward()

def read():
    if DEVICE == "cuda":
        graph.replay()
    found = set((result if DEVICE == "cuda" else forward()).tolist())
    assert found == {value(receiver.step, receiver.metadata)}, (receiver.step, found)
"""


@pytest.fixture
def keeper(start_keeper):
    keeper = start_keeper()
    keeper.gdrctl("put", "sent", "-", "--host", stdin=bytes(8))
    return keeper


@pytest.fixture(params=[True, False], ids=["in place", "alternating"])
def in_place(request):
    return request.param


@pytest.fixture
def start(keeper, driver, cleanup, in_place):
    def kill_if_running(script):
        if script.process.returncode is None:
            script.kill()
        script.stop()

    def start_script(*parts):
        settings = f"DEVICE, IN_PLACE = {'cuda' if driver.is_real else 'cpu'!r}, {in_place}"
        script = TorchScript("".join([settings, COMMON, *parts]), keeper.env)
        cleanup.callback(kill_if_running, script)
        return script

    return start_script


def test_an_update_waits_for_the_work_that_still_reads_the_weights(start, driver):
    if not driver.is_real:
        pytest.skip("it needs a real GPU")
    script = """
train_and_send(1)
own = {name: torch.empty_like(tensor) for name, tensor in master.items()}
mapper, copier = shared.WeightReceiver("policy"), shared.WeightReceiver("policy", into=own)
side, found = torch.cuda.Stream(), []
for step, stream in ((2, None), (3, side)):
    trainer = threading.Thread(target=train_and_send, args=[step])
    trainer.start()
    for receiver, weights in ((mapper, mapper.state), (copier, own)):
        with torch.cuda.stream(side):
            torch.cuda._sleep(200_000_000)
            before = weights["0"].clone()
        assert receiver.update(None, stream=stream)
        found.append([before.max().item(), weights["0"].min().item()])
    trainer.join()
say(found=found)
"""
    assert start(TRAINER, script).receive()["found"] == [[1, 2], [1, 2], [2, 3], [2, 3]]


THOUSAND_SENDS = """
train_and_send(0)
input()
for step in range(1, 1001):
    train_and_send(step)
    if step == 100:
        before = usage()
say(before=before, after=usage())
input()
"""
THOUSAND_READS = """
say()
steps, before = set(), None
while receiver.step < 1000:
    read()
    finished = int(sent)
    receiver.update(WAIT)
    assert receiver.step >= finished, (receiver.step, finished)
    read()
    steps.add(receiver.step)
    before = before or (receiver.step >= 100 and usage())
say(steps=len(steps), before=before, after=usage())
input()
"""


def test_a_thousand_updates(start, keeper, in_place):
    trainer = start(TRAINER, THOUSAND_SENDS)
    # One worker waits for each update, and the other reads without a break.
    workers = [start(ROLLOUT, f"WAIT = {wait}", THOUSAND_READS) for wait in (None, 0)]
    for worker in workers:
        worker.receive()
    trainer.send()
    reports = [script.receive() for script in (trainer, *workers)]
    # The trainer cannot get more than two steps ahead of a worker.
    assert all(report["steps"] >= 500 for report in reports[1:])
    shards = [name for name in keeper.names() if "/copy-" in name]
    assert len(shards) == (1 if in_place else 2)
    for report in reports:
        files, resident, cached, on_gpu = (b - a for a, b in zip(report["before"], report["after"]))
        assert files <= 2 and resident < 8 * MIB and cached == 0, report
        # This counts the whole GPU, and so other tests too.
        assert on_gpu < 8 * MIB or "PYTEST_XDIST_WORKER" in os.environ, report


# These two end with their input, so that they cannot outlive a test that is killed.
ENDLESS_SENDS = """
threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0)), daemon=True).start()
for step in range(FIRST, 1 << 40):
    train_and_send(step, NUMBER)
"""
ENDLESS_READS = """
latest = [-1, -1]

def answer():
    for _ in sys.stdin:
        say(latest=latest)
    os._exit(0)

threading.Thread(target=answer, daemon=True).start()
while True:
    try:
        receiver.update(0.01)
    except gdrclient.Error as error:
        assert IN_PLACE and error.code in ("sender-lost", "wait-timed-out"), error
    else:
        read()
        latest = [receiver.metadata, receiver.step]
"""


def test_killing_either_side_or_gdrd_hangs_neither(start, keeper, driver):
    def start_trainer(number):
        # A restarted trainer resumes from an earlier step, with other weights than it had then.
        return start(TRAINER, f"NUMBER, FIRST = {number}, {random.randrange(5)}", ENDLESS_SENDS)

    def await_progress():
        seen = set()

        def has_moved():
            worker.send()
            trainer_number, step = worker.receive()["latest"]
            seen.update([step] if trainer_number == number else [])
            return len(seen) >= 2

        eventually(has_moved, f"the worker gets updates after {history}", pause=0.005)

    number, history = 0, []
    trainer, worker = start_trainer(number), start(ROLLOUT, ENDLESS_READS)
    victims = ["trainer", "worker", "gdrd"] * (2 if driver.is_real else 3)
    for victim in random.sample(victims, len(victims)):
        await_progress()
        time.sleep(random.uniform(0, 0.01))
        history.append(victim)
        if victim == "trainer":
            trainer.kill()
            trainer = start_trainer(number := number + 1)
        elif victim == "worker":
            worker.kill()
            worker = start(ROLLOUT, ENDLESS_READS)
        else:
            keeper.crash()
    await_progress()
