"""Channels between processes, in GPU and host memory. The agent aborts on a wrong message."""

import os
import random
import signal
import time
from pathlib import Path

import pytest

from support import ANYWHERE, HOST, MIB, SOURCE, eventually
from support.python import PACKAGE, run_python

KEY = "a key that two containers hold"
PATIENT = {"timeout": 100000}
WITHOUT_END = 1 << 40
on_both = pytest.mark.parametrize("device", [0, HOST], ids=["gpu", "host"])


def pair(producer, consumer, device, slot_size=4096, slots=3):
    consumer.send("channel_open", "frames", ANYWHERE, **PATIENT)
    producer("channel_create", "frames", device, slot_size, slots)
    assert consumer.receive()["errno"] == 0
    return producer, consumer


@pytest.fixture
def start_pair(start_agent, daemon):
    return lambda device, **shape: pair(start_agent(), start_agent(), device, **shape)


def pass_messages(producer, consumer, count):
    producer.send("produce", count, **PATIENT)
    consumer("consume", count, **PATIENT)
    assert producer.receive()["errno"] == 0


@on_both
def test_messages_pass_between_containers_in_order_and_then_end(containers, driver, device):
    ends = (containers.start(uid, GDRD_KEY=KEY) for uid in (1001, 1002))
    producer, consumer = pair(*ends, device, 4 * MIB if driver.is_real else 100000)
    containers.start(1001).fails("no-such-export", "channel_open", "frames", ANYWHERE)
    pass_messages(producer, consumer, 60)
    producer("produce", 2, **PATIENT)
    producer("channel_finish")
    producer("channel_free")
    assert containers.daemon.names() == []
    producer.stop()
    for _ in range(2):
        assert consumer.fails("channel-closed", "consume", 5, **PATIENT)["messages"] == 62


@on_both
def test_a_full_channel_holds_the_producer_back(start_pair, device):
    producer, consumer = start_pair(device)
    consumer.fails("wait-timed-out", "consume", 1)
    assert producer.fails("wait-timed-out", "produce", 9, timeout=50)["messages"] == 3
    producer.send("produce", 1, **PATIENT)
    assert not producer.has_answered(0.1)
    consumer("consume", 1, **PATIENT)
    assert producer.receive()["messages"] == 4


def test_a_message_waits_for_its_own_stream_and_later_ones_wait_for_it(start_pair):
    producer, consumer = start_pair(0)
    producer("hold_stream")
    producer("produce", 2)
    refusal = consumer.fails("wait-timed-out", "consume", 1, timeout=100)
    assert "stream is still at work" in refusal["message"]
    os.kill(producer.pid(), signal.SIGALRM)
    consumer("consume", 2, **PATIENT)


def test_a_message_does_not_wait_for_another_stream(start_pair):
    producer, consumer = start_pair(0)
    producer("produce", 1)
    producer("hold_stream")
    producer("channel_finish")
    assert consumer.fails("channel-closed", "consume", 2, timeout=10000)["messages"] == 1
    os.kill(producer.pid(), signal.SIGALRM)


def test_a_slot_is_not_reused_before_the_consumer_s_stream_has_read_it(start_pair):
    producer, consumer = start_pair(0, slots=1)
    producer("produce", 1)
    consumer("hold_stream")
    consumer.send("consume", 1, **PATIENT)
    eventually(
        lambda: "stream" in producer.fails("wait-timed-out", "produce", 1, timeout=20)["message"],
        "the consumer has released the slot",
    )
    os.kill(consumer.pid(), signal.SIGALRM)
    producer("produce", 1, **PATIENT)
    assert consumer.receive()["errno"] == 0


def test_a_message_that_its_dead_producer_never_wrote_is_not_received(start_pair, driver):
    if driver.is_real:
        pytest.skip("this would kill a process while its stream waits")
    producer, consumer = start_pair(0)
    producer("produce", 1)
    consumer("consume", 1, **PATIENT)
    producer("hold_stream")
    producer("produce", 2)
    producer.kill()
    assert consumer.fails("peer-lost", "consume", 2, **PATIENT)["messages"] == 1


@on_both
@pytest.mark.parametrize("victim", ["producer", "consumer"])
def test_a_kill_at_a_random_moment_gives_an_error_and_a_new_peer_can_come(
    start_agent, daemon, driver, device, victim
):
    work = {"producer": "produce", "consumer": "consume"}
    (other,) = work.keys() - {victim}
    ends = {other: start_agent()}
    for _ in range(2 if driver.is_real and device != HOST else 6):
        ends[victim] = start_agent()
        pair(ends["producer"], ends["consumer"], device, MIB, random.randint(1, 4))
        pass_messages(ends["producer"], ends["consumer"], 2)
        for role, end in ends.items():
            end.send(work[role], WITHOUT_END, timeout=-1)
        time.sleep(random.uniform(0, 0.02))
        os.kill(ends[victim].process.pid, signal.SIGKILL)
        reply = ends[other].receive()
        assert reply["code"] == "peer-lost" and f"the {victim} of" in reply["message"], reply
        ends[other].fails("peer-lost", work[other], 1)
        ends[other]("channel_free")
        ends[victim].process.wait()


@on_both
def test_a_death_in_another_container_is_noticed_without_gdrd(containers, device):
    ends = (containers.start(uid, GDRD_KEY=KEY) for uid in (1001, 1002))
    producer, consumer = pair(*ends, device)
    containers.daemon.stop()
    pass_messages(producer, consumer, 20)
    consumer.send("consume", 1, timeout=-1)
    producer.kill()
    assert consumer.receive()["code"] == "peer-lost"


@on_both
@pytest.mark.parametrize("victim", [0, 1], ids=["producer", "consumer"])
def test_a_child_does_not_keep_its_dead_parent_s_end_alive(start_pair, device, victim):
    ends = start_pair(device)
    ends[victim]("fork_idler")
    pass_messages(*ends, 5)
    os.kill(ends[victim].process.pid, signal.SIGKILL)
    ends[victim].process.wait()
    ends[1 - victim].fails("peer-lost", ("consume", "produce")[victim], 9, timeout=20000)


def cpu_seconds(agent):
    fields = Path(f"/proc/{agent.pid()}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@pytest.mark.parametrize("awaited", ["the producer", "its stream"])
def test_a_long_wait_leaves_the_core_to_others(start_pair, awaited):
    producer, consumer = start_pair(0)
    producer("hold_stream")
    producer("produce", int(awaited == "its stream"))
    before = cpu_seconds(consumer)
    consumer.fails("wait-timed-out", "consume", 1, timeout=600)
    assert cpu_seconds(consumer) - before < 0.15
    os.kill(producer.pid(), signal.SIGALRM)


def test_a_blocking_stream_s_message_waits_for_the_legacy_stream(daemon, driver):
    script = """
        import gdrclient
        from support.cuda import Cuda

        cuda = Cuda().start()
        cuda.push_context()
        stream = cuda.stream(blocking=True)
        producer, consumer = gdrclient.Producer("c", 64), gdrclient.Consumer("c")
        producer.reserve()
        with cuda.held_up(None):
            producer.send(1, stream=stream)
            try:
                consumer.receive(timeout=0.05)
            except gdrclient.Error as error:
                print(error.code)
        print(consumer.receive(timeout=60).size)
    """
    env = daemon.env | driver.environment() | {"PYTHONPATH": f"{PACKAGE}:{SOURCE}/tests"}
    assert run_python(script, env).split() == ["wait-timed-out", "1"]
