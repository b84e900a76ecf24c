"""Times the handover of handover.c with PyTorch's tensors, and prints as that does."""

import multiprocessing
import sys
import time

import torch

from gdrclient.torch import TensorConsumer, TensorProducer

ELEMENTS = 1 << 20
ROUNDS = 1000
PATIENCE = 20


def produce(awaited, began):
    with TensorProducer("tensors", 4 * ELEMENTS, slots=1) as producer:
        for number in range(1, ROUNDS + 1):
            until = time.monotonic() + PATIENCE
            while awaited.value != number:
                assert time.monotonic() < until, "the consumer is not ready"
            began.value = time.perf_counter_ns()
            with producer.reserve([ELEMENTS], torch.int32, timeout=PATIENCE) as tensor:
                tensor.fill_(number)


def consume(awaited, began):
    with TensorConsumer("tensors", timeout=PATIENCE) as consumer:
        for number in range(1, ROUNDS + 1):
            awaited.value = number
            with consumer.borrow(timeout=PATIENCE) as tensor:
                last = tensor[-1].item()
                took = time.perf_counter_ns() - began.value
            assert last == number
            print("handover-python", took)


if __name__ == "__main__":
    # CUDA has not started yet, so a fork spares a second import of PyTorch.
    context = multiprocessing.get_context("fork")
    shared = context.RawValue("q"), context.RawValue("q")
    producer = context.Process(target=produce, args=shared, daemon=True)
    producer.start()
    consume(*shared)
    producer.join()
    sys.exit(producer.exitcode)
