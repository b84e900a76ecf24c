"""What a channel's ends may and may not do, through the Python package and on host memory."""

import contextlib
import gc
import os
import random
import signal
import struct
import textwrap
import threading
import time

import pytest

import gdrclient
from gdrclient import HOST, Consumer, Producer
from support import eventually
from support.python import DEFINE_FAILURE, open_client, run_python

# These are offsets in the header, as client/lib/channel/channel.h lays it out.
PRODUCER_STATE, CONSUMER_STATE, SENT, RELEASED, SIZE, METADATA_SIZE = 0, 64, 132, 196, 256, 264


@pytest.fixture
def client(daemon, monkeypatch):
    return open_client(daemon, monkeypatch)


@pytest.fixture
def create(client):
    return lambda name="c", slots=2: Producer(name, 100, HOST, slots=slots, client=client)


@pytest.fixture
def attach(client):
    return lambda name="c", timeout=0: Consumer(name, timeout=timeout, client=client)


@contextlib.contextmanager
def refused(code, phrase=""):
    with pytest.raises(gdrclient.Error) as raised:
        yield
    error = raised.value
    assert error.code == code and phrase in error.message and error.remedy, str(error)


def send(producer, content, **options):
    producer.send(producer.reserve(timeout=0).write(content), **options)


def read_all(consumer):
    return [bytes(message.read()) for message in consumer.messages(timeout=0)]


def header_of(client):
    (name,) = (export.name for export in client.exports() if export.name.startswith(".channel/"))
    return client.attach(name)


def test_messages_of_any_size_and_metadata_that_fit_arrive_as_they_were_sent(create, attach):
    producer, consumer = create(), attach()
    assert (consumer.slot_size, consumer.device) == (100, HOST)
    for content, metadata in [(b"", b""), (b"x" * 100, b"\0" * 1024), (b"short", b"m")]:
        send(producer, content, metadata=metadata)
        message = consumer.receive()
        assert (message.read(), message.metadata, message.address % 256) == (content, metadata, 0)
        consumer.release(message)


def test_misuse_is_refused_and_loses_nothing(create, attach):
    producer, consumer = create(), attach()
    with refused("invalid-argument", "no slot"):
        producer.send(1)
    slot = producer.reserve()
    slot.write(b"kept")
    for mistake in (
        lambda: producer.send(101),
        lambda: producer.send(-1),
        lambda: producer.send(4, metadata=bytes(1025)),
        lambda: producer.send(4, stream="default"),
        lambda: slot.write(bytes(101)),
        lambda: slot.view("float32", [26]),
        lambda: producer.reserve(timeout=float("nan")),
        lambda: consumer.release(slot),
    ):
        with refused("invalid-argument"):
            mistake()
    assert producer.reserve().address == slot.address
    producer.send(4)
    message = consumer.receive()
    assert message.read() == b"kept"
    consumer.release(message)
    with refused("invalid-argument", "sent or released"):
        consumer.release(message)


@pytest.mark.parametrize(
    ("slot_size", "slots", "code"),
    [
        (0, 1, "invalid-argument"),
        (1, 0, "invalid-argument"),
        (1, 1025, "invalid-argument"),
        (1 << 62, 4, "invalid-argument"),
        (1 << 48, 1024, "invalid-argument"),
        (1 << 40, 64, "no-memory"),
    ],
)
def test_an_impossible_shape_leaves_no_name(client, slot_size, slots, code):
    with refused(code):
        Producer("c", slot_size, HOST, slots=slots, client=client)
    assert client.exports() == []


def test_messages_can_be_held_together_and_released_in_any_order(create, attach):
    producer, consumer = create(), attach()
    send(producer, b"1")
    send(producer, b"2")
    first, second = consumer.receive(), consumer.receive()
    with refused("invalid-argument", "still holds"):
        consumer.receive()
    consumer.release(second)
    with refused("wait-timed-out", "released no slot"):
        send(producer, b"3")
    assert first.read() == b"1"
    consumer.release(first)
    send(producer, b"3")
    assert consumer.receive().read() == b"3"


def test_a_second_end_is_refused_and_disturbs_nothing(client, create, attach):
    producer, consumer = create(), attach()
    with refused("name-taken", "already has a producer"):
        create()
    with refused("name-taken", "already has a consumer"):
        attach(timeout=None)
    assert len(client.exports()) == 2
    with refused("wait-timed-out"):
        consumer.receive(timeout=0)
    send(producer, b"x")
    producer.close()
    assert (read_all(consumer), client.exports()) == ([b"x"], [])


def describe(format_=1, slot_size=1, slots=1):
    return struct.pack("16sQQQ16x", b"gdrd channel", format_, slot_size, slots)


@pytest.mark.parametrize(
    "metadata",
    [b"", b"gdrd channel", describe(format_=2), describe(slots=0), describe(slot_size=4097)],
)
def test_another_export_is_neither_opened_nor_replaced(client, create, attach, metadata):
    generation = client.publish("c", client.alloc(4096, HOST), metadata=metadata)
    with refused("wrong-memory-kind"):
        attach()
    with refused("name-taken", "in use"):
        create()
    assert [export.generation for export in client.exports()] == [generation]


@pytest.mark.parametrize(("size", "read_only"), [(64, False), (4096, True)])
def test_a_header_that_cannot_be_used_is_refused(client, attach, size, read_only):
    client.publish(".channel/" + "0" * 32, client.alloc(size, HOST), read_only=read_only)
    client.publish("c", client.alloc(4096, HOST), metadata=describe())
    with refused("wrong-memory-kind", "not a channel"):
        attach()


def test_a_consumer_that_comes_back_waits_for_a_new_channel(create, attach):
    producer = create()
    send(producer, b"old")
    attach()
    with refused("peer-lost", "has come and gone"):
        attach()
    with refused("wait-timed-out", "no new one came"):
        attach(timeout=0.05)
    found = []
    comer = threading.Thread(
        target=lambda: found.extend(m.read() for m in attach("c", 60).messages())
    )
    comer.start()
    with refused("peer-lost"), producer:
        producer.reserve()
    with create() as producer:
        send(producer, b"new")
    comer.join()
    assert found == [b"new"]


def test_a_name_that_was_left_behind_goes_to_the_next_producer(daemon, client, create, attach):
    producer = create()
    hidden = daemon.socket.rename(daemon.folder / "hidden")
    del producer
    hidden.rename(daemon.socket)
    assert "c" in [export.name for export in client.exports()]
    with refused("peer-lost", "its producer has gone"):
        attach()
    producer = create()
    send(producer, b"x")
    assert attach().receive().read() == b"x"


def test_an_exception_does_not_read_as_the_end_of_the_stream(create, attach):
    with contextlib.suppress(KeyError), create() as producer:
        consumer = attach()
        send(producer, b"whole")
        producer.reserve().write(b"half")
        raise KeyError
    assert consumer.receive().read() == b"whole"
    with consumer, refused("peer-lost", "without closing"):
        consumer.receive()


def test_closing_tells_the_producer_of_messages_that_nobody_got(create, attach):
    with refused("wait-timed-out", "no consumer has opened it"):
        create().close(timeout=0.05)
    producer, consumer = create(), attach()
    send(producer, b"x")
    consumer.close()
    with refused("channel-closed", "the consumer has closed"):
        producer.close()
    producer, consumer = create(), attach()
    send(producer, b"x")
    message = consumer.receive()
    del consumer
    producer.close()
    assert message.read() == b"x"


@pytest.mark.parametrize(
    ("offset", "value", "reader"),
    [
        (PRODUCER_STATE, 0, "consumer"),
        (PRODUCER_STATE, 4, "consumer"),
        (SENT, 2, "consumer"),
        (SIZE, 101, "consumer"),
        (METADATA_SIZE, 1025, "consumer"),
        (CONSUMER_STATE, 99, "producer"),
        (RELEASED, 2, "producer"),
    ],
)
def test_an_impossible_header_ends_the_channel_for_both(
    client, create, attach, offset, value, reader
):
    producer, consumer = create(slots=1), attach()
    send(producer, b"x")
    header_of(client).write(struct.pack("I", value), offset)
    calls = {"producer": producer.reserve, "consumer": consumer.receive}
    for _ in range(2):
        with refused("bad-message", "impossible"):
            calls[reader](timeout=0)
    if reader == "producer":
        consumer.release(consumer.receive())
    (other,) = calls.keys() - {reader}
    with refused("peer-lost"):
        calls[other](timeout=0)


def test_no_header_leads_outside_the_slots(client, create, attach):
    chance = random.Random(1)
    received = 0
    for _ in range(60):
        producer, consumer, header = create(), attach(), header_of(client)
        with contextlib.suppress(gdrclient.Error):
            for _ in range(20):
                send(producer, b"x")
                value = chance.choice([0, 1, 2, 3, 100, 1 << 31, chance.getrandbits(32)])
                header.write(struct.pack("I", value), chance.randrange(0, 272, 4))
                message = consumer.receive(timeout=0)
                assert message.offset in (0, 256) and message.size <= 100
                assert len(message.metadata) <= 1024
                consumer.release(message)
                received += 1
        del producer, consumer
    assert 0 < received < 60 * 20


def test_a_timeout_holds_through_signals_and_ctrl_c_ends_a_wait(create, attach):
    producer, consumer = create(), attach()
    handled = []
    before = signal.signal(signal.SIGALRM, lambda *_: handled.append(None))
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
        began = time.monotonic()
        with refused("wait-timed-out", "sent no message"):
            consumer.receive(timeout=0.25)
        assert time.monotonic() - began >= 0.25 and handled
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            consumer.receive()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    send(producer, b"x")
    assert consumer.receive().read() == b"x"


def test_a_slot_that_was_handed_over_is_refused(create, attach):
    producer, consumer = create(slots=1), attach()
    slot = producer.reserve()
    producer.send(slot.write(b"one"))
    with refused("invalid-argument", "belongs to the other end"):
        slot.write(b"two")
    first = consumer.receive()
    consumer.release(first)
    send(producer, b"two")
    second = consumer.receive()
    for use in first.read, lambda: first.view("uint8"), lambda: consumer.release(first):
        with refused("invalid-argument", "belongs to the other end"):
            use()
    assert second.read() == b"two"


def test_a_device_of_the_wrong_type_is_explained(client):
    with pytest.raises(TypeError, match="a device is a CUDA ordinal"):
        Producer("c", 64, "cpu", client=client)


def test_a_second_thread_is_refused_while_one_waits(create, attach):
    producer, consumer = create(), attach()

    def is_refused():
        with pytest.raises(gdrclient.Error) as raised:
            consumer.release(gdrclient.Slot(producer.reserve().buffer, 0, 0, b""))
        return "under way" in raised.value.message

    def receive():
        while True:
            with contextlib.suppress(gdrclient.Error):
                return consumer.receive()

    waiter = threading.Thread(target=receive)
    waiter.start()
    try:
        eventually(is_refused, "the other thread waits")
    finally:
        send(producer, b"x")
        waiter.join()


def test_a_child_can_neither_use_nor_end_its_parent_s_channel(daemon):
    script = """
        import os, sys
        producer, consumer = gdrclient.Producer("c", 9, gdrclient.HOST), gdrclient.Consumer("c")
        if os.fork() == 0:
            assert "fork" in failure(producer.reserve).message
            assert "fork" in failure(consumer.receive).message
            with producer, consumer:
                sys.exit()
        assert os.wait()[1] == 0
        assert len(gdrclient.Client().exports()) == 2
        assert failure(consumer.receive, timeout=0).code == "wait-timed-out"
        producer.send(producer.reserve().write(b"alive"))
        print(consumer.receive().read().decode(), len(os.listdir("/proc/self/task")))
    """
    assert run_python(DEFINE_FAILURE + textwrap.dedent(script), daemon.env) == "alive 1\n"


def test_channels_leave_no_descriptor_or_mapping_behind(create, attach):
    def held():
        with open("/proc/self/maps") as maps:
            return len(os.listdir("/proc/self/fd")), maps.read().count("memfd:gdrd")

    def use_a_channel():
        with create() as producer, attach() as consumer:
            send(producer, b"x")
            consumer.receive()

    # The first import makes the process a reader, which it stays while the client is open.
    use_a_channel()
    gc.collect()
    before = held()
    for _ in range(5):
        use_a_channel()
    assert held() == before


def test_a_channel_goes_on_through_a_restart_and_can_be_opened_after_one(start_keeper, monkeypatch):
    keeper = start_keeper()
    client = open_client(keeper, monkeypatch)
    producer = Producer("c", 100, HOST, client=client)
    for number in range(2):
        os.kill(keeper.server(), signal.SIGKILL)
        send(producer, b"x")
        if number == 0:
            consumer = Consumer("c", timeout=60, client=client)
    eventually(client.exports, "gdrd is back")
    producer.close()
    assert (read_all(consumer), client.exports()) == ([b"x", b"x"], [])
