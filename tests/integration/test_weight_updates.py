"""WeightSender and WeightReceiver on host memory: what each does when the other is slow, dead or
new. tests/gpu/test_updates.py has the long runs."""

import functools
import textwrap

import pytest

from support import eventually
from support.python import DEFINE_FAILURE
from support.pytorch import run_torch
from support.weight_updates import RECIPE_PARTS, RECIPES, START, start_process


@pytest.fixture
def run(daemon):
    def run_script(script):
        whole = DEFINE_FAILURE + START + textwrap.dedent(script) + "print('ran')"
        assert run_torch(whole, daemon.env) == "ran\n"

    return run_script


@pytest.fixture
def start(folder, cleanup):
    return functools.partial(start_process, folder, cleanup)


def start_pair(start, options):
    trainer = start(f"sender = WeightSender('p', {options}); sender.send(weights(1), 1)")
    worker = start("receiver = WeightReceiver('p')")
    assert worker("held(receiver)") == [1, 1]
    return trainer, worker


def test_a_receiver_keeps_its_step_until_it_updates(run):
    run("""
        assert failure(WeightReceiver, "p", timeout=0).code == "wait-timed-out"
        sender = WeightSender("p", dtype=torch.bfloat16)
        sender.send(weights(1), 1, metadata={"loss": 2})
        receiver = WeightReceiver("p")
        tensor = receiver.state["w"]
        assert receiver.metadata == {"loss": 2} and receiver.state.buffer.is_read_only
        assert tensor.dtype == torch.bfloat16 and not receiver.update()
        assert not receiver.update(0.01)

        sender.send(weights(2), 2)
        assert "update()" in failure(sender.send, weights(3), 3, timeout=0.01).remedy
        assert held(receiver) == [1, 1] and held(WeightReceiver("p")) == [2, 2]
        assert receiver.update() and held(receiver) == [2, 2] and receiver.metadata is None
        sender.send(weights(3), 3)
        assert "just been sent" in failure(sender.send, weights(4), 3).message
        receiver.sleep()
        for step in (4, 5, 0):
            sender.send(weights(10 + step), step)
        assert receiver.update() and held(receiver) == [0, 10] and tensor.mean() == 10
        assert len(shards()) == 2

        del sender
        assert gdrclient.Client().exports() == []
        assert not receiver.update() and held(receiver) == [0, 10]
    """)


def test_a_state_that_has_changed_its_form_is_refused(run):
    run("""
        def tied():
            return dict.fromkeys("wv", torch.ones(2, 3))

        with WeightSender("p", in_place=True) as sender:
            sender.send(tied(), 1)
            for bad in ({"w": torch.ones(3, 2)}, {"w": torch.ones(2, 3).half()}, {"extra": 1},
                        {"v": torch.ones(2, 3)}, {"w": None}):
                assert repr(*bad) in failure(sender.send, tied() | bad, 2).message
            meta = dict.fromkeys("wv", torch.ones(2, 3, device="meta"))
            assert "meta" in failure(sender.send, meta, 2).message
            assert "JSON" in failure(sender.send, tied(), 2, metadata=sender).message
            model = torch.nn.Linear(1, 1)
            assert "state_dict()" in failure(sender.send, model, 2).remedy
            assert "state_dict()" in failure(shared.publish, "q", model).remedy
            assert "state_dict()" in failure(WeightReceiver, "p", into=model).remedy
            for step in (-1, 0.5, None):
                assert "step" in failure(sender.send, tied(), step).message
            receiver = WeightReceiver("p", timeout=0)
        assert "closed" in failure(sender.send, tied(), 2).message

        other = WeightSender("p")
        other.send({"w": torch.ones(3, 2)}, 2)
        error = failure(receiver.update)
        assert error.code == "wrong-layout" and held(receiver) == [1, 1]
        assert "'w' was float32[2, 3], and is now float32[3, 2]" in error.message
        assert "new WeightReceiver" in error.remedy
    """)


@pytest.mark.parametrize("in_place", [False, True])
def test_each_copy_is_published_once_and_shows_who_holds_up_the_trainer(run, in_place):
    run(f"""
        sender = WeightSender("p", in_place={in_place})
        for step in range(6):
            sender.send(weights(step), step)
            first = shards() if step < 2 else first
        assert shards() == first
        receiver = WeightReceiver("p")
        assert "update()" in failure(receiver.state.wake).remedy
        from multiprocessing.reduction import ForkingPickler
        assert "clone()" in failure(ForkingPickler.dumps, receiver.state["w"]).remedy

        # A tensor that outlives its receiver must not change either.
        tensor = receiver.state["w"][0]
        del receiver
        gc.collect()
        if not {in_place}:
            sender.send(weights(6), 6)
        assert failure(sender.send, weights(7), 7, timeout=0.01).code == "wait-timed-out"
        assert sum(copy.readers for copy in shards()) == 1 and tensor.mean() == 5
        del tensor
        gc.collect()
        for copy in shards():
            gdrclient.Client().withdraw(copy.name)
        sender.send(weights(7), 7, timeout=30)
        assert held(WeightReceiver("p", timeout=0)) == [7, 7]
    """)


def test_a_new_trainer_takes_over_and_persistent_weights_outlast_it(run):
    run("""
        old = WeightSender("p", persistent=True)
        old.send(weights(102), 102), old.send(weights(103), 103)
        receiver = WeightReceiver("p")
        with WeightSender("p", persistent=True) as new:
            new.send(weights(-102), 102)
            assert receiver.update() and held(receiver) == [102, -102]
            assert failure(old.send, weights(104), 104).code == "superseded"
            new.send(weights(-103), 103)
        assert held(WeightReceiver("p")) == [103, -103] and len(shards()) == 1
        shared.withdraw("p")
        assert gdrclient.Client().exports() == []
    """)


@pytest.mark.parametrize("in_place", [False, True])
def test_a_sender_goes_on_after_its_updates_have_been_withdrawn(run, in_place):
    run(f"""
        sender = WeightSender("p", in_place={in_place})
        sender.send(weights(1), 1)
        receiver = WeightReceiver("p")
        if not {in_place}:
            sender.send(weights(2), 2)
        shared.withdraw("p")
        with warnings.catch_warnings(record=True) as caught:
            sender.send(weights(3), 3, timeout=0)
        assert "new memory" in str(caught[0].message) and held(receiver) == [1, 1]
        assert receiver.update() and held(receiver) == [3, 3]
    """)


def test_a_paused_worker_goes_on_if_another_holds_up_the_trainer(daemon, start):
    trainer, stuck = start_pair(start, "in_place=True")
    worker = start("receiver = WeightReceiver('p')")
    assert worker("held(receiver)") == [1, 1]
    worker.send("receiver.update(None)")
    assert trainer("sender.send(weights(2), 2, timeout=0.2)") == "wait-timed-out"
    assert trainer("sender.send(weights(2), 2, timeout=0.05)") == "wait-timed-out"
    assert stuck("held(receiver)") == [1, 1]
    trainer.send("sender.send(weights(2), 2), sender.close()")
    stuck.kill()
    assert worker.receive() is True and worker("held(receiver)") == [2, 2]
    trainer.receive()


HALF_WRITE = """
from gdrclient.torch import packing

def write_half(pairs, _):
    target, source = next(iter(pairs))
    target[0] = source[0]
    print("0", flush=True)
    time.sleep(600)
"""


@pytest.mark.parametrize("persistent", [False, True])
def test_half_written_weights_are_never_offered(daemon, start, persistent):
    trainer, worker = start_pair(start, f"in_place=True, persistent={persistent}")
    worker.send("receiver.update(None)")
    trainer.send(f"exec({HALF_WRITE!r}), setattr(packing, 'copy_all', write_half)")
    trainer.receive()
    assert trainer("sender.send(weights(2), 2)") == 0
    trainer.kill()
    assert worker.receive() == "sender-lost"
    assert worker("receiver.state.buffer.is_asleep")
    assert (
        worker("receiver.update()") == worker("WeightReceiver('p', timeout=0)") == "wait-timed-out"
    )
    start("sender = WeightSender('p', in_place=True); sender.send(weights(7), 1)")
    assert worker("receiver.update(None), held(receiver)") == [True, [1, 7]]


def test_a_write_that_fails_ends_the_pause(daemon, start):
    trainer, worker = start_pair(start, "in_place=True")
    worker.send("receiver.update(None)")
    script = """
        from gdrclient.torch import packing
        copy_all, packing.copy_all = packing.copy_all, lambda *_: gdrclient.Client().wait("")
        failure(sender.send, weights(2), 2)
        packing.copy_all = copy_all
    """
    trainer(f"exec({textwrap.dedent(script)!r})")
    assert worker.receive() == "sender-lost"
    trainer("sender.send(weights(2), 2)")
    assert worker("receiver.update(), held(receiver)") == [True, [2, 2]]


@pytest.mark.parametrize("in_place", [False, True])
def test_a_publish_in_doubt_is_neither_overwritten_nor_left_behind(run, in_place):
    run(f"""
        client = gdrclient.Client()
        sender = WeightSender("p", in_place={in_place}, client=client)
        sender.send(weights(1), 1)

        def lose_the_answer(name, *arguments, **options):
            generation = gdrclient.Client.publish(client, name, *arguments, **options)
            if "-step-" not in name:
                return generation
            del client.publish
            raise gdrclient.Error(62, "daemon-silent", "there was no answer", "")

        client.publish = lose_the_answer
        failure(sender.send, weights(2), 2)
        receiver = WeightReceiver("p")
        for step in (3, 4, 5):
            sender.send(weights(step), step, timeout=0)
        assert held(receiver) == [2, 2] and len(shards()) == {1 if in_place else 2}
    """)


def test_a_worker_that_copies_waits_for_a_write_in_place(daemon, start):
    trainer, stuck = start_pair(start, "in_place=True")
    copier = start("own = weights(0); receiver = WeightReceiver('p', into=own)")
    assert copier("receiver.step") == 1
    stuck("receiver.sleep()")
    trainer("sender.send(weights(2), 2)")
    stuck("receiver.update()")
    trainer.send("sender.send(weights(3), 3)")
    eventually(lambda: len(daemon.names()) == 2, "the trainer has withdrawn step 2")
    copier.send("receiver.update(), own['w'].mean().item()")
    eventually(lambda: daemon.json("ls")["exports"][1]["readers"], "the worker holds the lease")
    stuck("receiver.sleep()")
    assert copier.receive() == [True, 3]
    trainer.receive()


def test_a_trainer_s_death_between_updates_leaves_the_weights(daemon, start):
    trainer, worker = start_pair(start, "in_place=True")
    trainer.kill()
    eventually(lambda: not daemon.names(), "the trainer's exports have ended")
    assert worker("receiver.update(), held(receiver)") == [False, [1, 1]]


@pytest.mark.parametrize("in_place", [False, True])
def test_a_gdrd_that_has_lost_its_readers_lets_nobody_s_weights_change(
    start_daemon, start, in_place
):
    daemon = start_daemon()
    trainer, worker = start_pair(start, f"in_place={in_place}")
    daemon.stop()
    start_daemon()
    assert trainer("[sender.send(weights(step), step) for step in (2, 3, 4)]") == [None] * 3
    assert worker("held(receiver), receiver.update(), held(receiver)") == [[1, 1], True, [4, 4]]


def test_a_receiver_copies_into_tensors_of_its_own(run):
    run("""
        fused = torch.zeros(4, 3, dtype=torch.float64)
        into = {"q": fused[:2], "k": fused[2:], "tied": fused[2:]}
        sender = WeightSender("p", in_place=True)

        def send(step):
            sender.send({key: torch.full((2, 3), step + i) for i, key in enumerate("qkv")}, step)

        send(1)
        receiver = WeightReceiver("p", into=into)
        send(5)
        assert fused[:, 0].tolist() == [1, 1, 2, 2]
        assert receiver.update() and fused[:, 0].tolist() == [5, 5, 6, 6]
        assert "lacks 'x'" in failure(WeightReceiver, "p", into={"x": fused}).message
        assert "shape" in failure(WeightReceiver, "p", into={"q": fused}).message
        send(6)
    """)


def test_into_is_refused_if_a_write_would_fault_or_lose_a_tensor(run):
    run("""
        sender, one = WeightSender("p"), torch.ones(2)
        sender.send({"a": one, "b": torch.zeros(2), "c": one}, 1)
        own = torch.empty(2)
        error = failure(WeightReceiver, "p", into={"a": own, "b": own})
        assert "'a' and 'b' are tied" in error.message
        assert WeightReceiver("p", into={"a": own, "c": own}).step == 1 and own.equal(one)

        shared.publish("x", {"a": torch.zeros(2)})
        for state in (shared.attach("x", read_only=True), WeightReceiver("p").state):
            error = failure(WeightReceiver, "p", into={"a": state["a"][:]})
            assert error.code == "read-only" and "assign=True" in error.remedy
        state = shared.attach("x")
        receiver = WeightReceiver("p", into=state)
        state.sleep()
        sender.send({"a": one, "b": torch.zeros(2), "c": one}, 2)
        assert "asleep" in failure(receiver.update).message
        state.wake()
        assert receiver.update() and state["a"].equal(one)
    """)


def test_either_side_may_begin_in_inference_mode(run):
    run("""
        with torch.inference_mode():
            sender, own = WeightSender("p", in_place=True), weights(0)
            sender.send(weights(1), 1)
            receiver = WeightReceiver("p", into=own)
        sender.send(weights(2), 2)
        assert receiver.update() and own["w"].mean() == 2
    """)


def test_the_recipe_for_taking_turns_ends_with_the_trainer(daemon, start):
    send, take_turns = RECIPES[3:5]
    # The trainer would not wait for a worker that has yet to join.
    gate = "steps, fill = 4, train\ndef train(model): step == 1 and input(); fill(model)\n"
    trainer = start(RECIPE_PARTS + gate + send + "sender.close()\n")
    join = RECIPES[1].partition("for batch")[0] + "batches = iter(range(9)); print(0, flush=True)\n"
    worker = start(RECIPE_PARTS + join + take_turns)
    worker.receive()
    trainer.send()
    assert worker("seen, receiver.step") == [[0, 1, 2], 3]


def test_the_recipe_for_transformers_runs_as_written(run, folder):
    run(f"""
        import transformers
        config = transformers.LlamaConfig(
            vocab_size=16, hidden_size=8, intermediate_size=8, num_hidden_layers=1,
            num_attention_heads=2, tie_word_embeddings=True)
        path = {str(folder / "model")!r}
        transformers.LlamaForCausalLM(config).save_pretrained(path)
        trained, sender = transformers.LlamaForCausalLM(config).eval(), WeightSender("policy")
        sender.send(trained.state_dict(), 0)
        device = "cpu"
        exec({RECIPES[2]!r})
        torch.nn.init.normal_(trained.lm_head.weight)
        sender.send(trained.state_dict(), 1)
        tokens = torch.arange(5)[None]
        assert receiver.update()
        assert model(tokens).logits.allclose(trained(tokens).logits, atol=1e-5)
    """)


INTERRUPT = """
def interrupt(call, owner, method, applies=lambda *_: True):
    '''Calls `call`, within which Ctrl-C comes in place of the method.'''
    original = getattr(owner, method)

    def interrupted(*arguments):
        if applies(*arguments):
            setattr(owner, method, original)
            raise KeyboardInterrupt
        return original(*arguments)

    setattr(owner, method, interrupted)
    try:
        call()
    except KeyboardInterrupt:
        return
    raise AssertionError("nothing was interrupted")
"""


def test_an_interrupted_update_does_not_hold_up_the_sender(daemon):
    script = """
sender = WeightSender("w", in_place=True)
sender.send(weights(1), 1)
receiver = WeightReceiver("w", into=(own := weights(0)))
sender.send(weights(2), 2)
interrupt(receiver.update, receiver, "_share", lambda failure: failure is None)
sender.send(weights(3), 3, timeout=10)
assert receiver.update() and own["w"].mean() == 3
"""
    run_torch(START + INTERRUPT + script, daemon.env)


def test_workers_pause_again_for_a_sender_that_was_interrupted(daemon):
    script = """
sender = WeightSender("w", in_place=True)
sender.send(weights(1), 1)
receiver = WeightReceiver("w")
interrupt(lambda: sender.send(weights(2), 2), sender._slots, "_withdraw")
threading.Thread(target=lambda: sender.send(weights(3), 3, timeout=10)).start()
assert receiver.update(timeout=10) and held(receiver) == [3, 3]
"""
    run_torch(START + INTERRUPT + script, daemon.env)
