"""Weight updates between several ranks over gloo, with FSDP2's DTensors, on host memory."""

import functools
import itertools
import textwrap

import pytest

from support.weight_updates import RECIPE_PARTS, RECIPES, Process, start_process


@pytest.fixture
def start(folder, cleanup):
    return functools.partial(start_process, folder, cleanup)


JOIN = """
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", "file://{store}", rank={rank}, world_size={size})
world, mesh = dist.group.WORLD, init_device_mesh("cpu", [{size}])
"""
MODEL = """
def make(step):
    # Three ranks share these unevenly, and one gets nothing of the tensors of length 2.
    torch.manual_seed(step)
    model = torch.nn.Sequential(torch.nn.Embedding(7, 5), torch.nn.Linear(5, 2),
                                torch.nn.BatchNorm1d(2), torch.nn.Linear(5, 7))
    model[3].weight = model[0].weight
    return model

def is_step(state, step):
    whole = {k: t.full_tensor() if hasattr(t, "full_tensor") else t for k, t in state.items()}
    wanted = make(step).bfloat16().state_dict()
    return all(whole[key].to(wanted[key].dtype).equal(wanted[key]) for key in wanted)
"""


@pytest.fixture
def start_ranks(folder, cleanup, daemon):
    numbers = itertools.count()

    def start_group(size, setup):
        store = folder / f"store-{next(numbers)}"
        ranks = []
        for rank in range(size):
            script = JOIN.format(store=store, rank=rank, size=size) + MODEL + textwrap.dedent(setup)
            ranks.append(Process(daemon.env, script, ["torch.distributed.fsdp"]))
            cleanup.callback(ranks[-1].stop)
        return ranks

    return start_group


def on_all(ranks, expression):
    for rank in ranks:
        rank.send(expression)
    return [rank.receive() for rank in ranks]


FSDP = """
def sharded(step):
    return fully_shard(make(step), mesh=mesh).state_dict()

sender = WeightSender("p", dtype=torch.bfloat16, group=world, {})
sender.send(sharded(1), 1)
"""


def test_fsdp_s_shards_are_taken_put_together_and_resharded(start_ranks, start):
    trainers = start_ranks(3, FSDP.format(""))
    whole = start(MODEL + "own = make(0).state_dict(); receiver = WeightReceiver('p', into=own)")
    last = start("receiver = WeightReceiver('p', rank=2)")
    resharded = start_ranks(
        2,
        """
        own = {key: distribute_tensor(t, mesh, [Shard(t.dim() - 1) if t.dim() else Replicate()])
               for key, t in make(0).state_dict().items()}
        receiver = WeightReceiver("p", into=own, group=world)
        """,
    )
    copiers = [whole, *resharded]
    assert on_all(copiers, "is_step(own, 1)") == [True] * 3
    assert last("receiver.state.placements['0.weight']") == [[7, 5], [6, 0], [3], [0]]
    assert last("[receiver.state[key].shape for key in ('0.weight', '1.bias')]") == [[1, 5], [0]]
    assert whole("WeightReceiver('p')") == "invalid-argument"

    on_all(trainers[:2], "sender.send(sharded(2), 2)")
    assert on_all([last, *copiers], "receiver.update()") == [False] * 4
    assert trainers[0]("sender.send(sharded(3), 3, timeout=0.05)") == "wait-timed-out"
    trainers[2]("sender.send(sharded(2), 2)")
    assert on_all([last, *copiers], "receiver.update(), receiver.step") == [[True, 2]] * 4
    assert on_all(copiers, "is_step(own, 2)") == [True] * 3

    # The ranks disagree on one step, and then one of them dies.
    for number, rank in enumerate(trainers):
        rank(f"sender.send(sharded(3), {3 + (number == 2)})")
    assert whole("receiver.update()") is False
    last("receiver.sleep()")
    trainers[2].kill()
    on_all(trainers[:2], "[sender.send(sharded(step), step) for step in range(5, 12)]")
    assert whole("len(shards()), receiver.update(), is_step(own, 2)") == [4, False, True]


def test_gathering_gives_every_rank_the_whole_weights(start_ranks, start):
    trainers = start_ranks(2, FSDP.format("gather=True, in_place=True"))
    worker = start(MODEL + "receiver = WeightReceiver('p')")
    assert worker("is_step(WeightReceiver('p', rank=1).state, 1)")
    assert worker("is_step(receiver.state, 1), receiver.state.placements") == [True, {}]
    worker.send("receiver.update(None), is_step(receiver.state, 2)")
    on_all(trainers, "sender.send(sharded(2), 2)")
    assert worker.receive() == [True, True]
    worker("receiver.sleep()")
    sends = "[sender.send(state, step) for state in [sharded(3)] for step in range(3, 20)]"
    assert on_all(trainers, sends) == [[None] * 17] * 2

    refusals = [
        "WeightSender('q').send(sharded(1), 1)",
        "shared.publish('q', sharded(1))",
        "shared.allocate(sharded(1), 'cpu')",
        "shared.publish('q', {'w': DTensor.from_local(torch.ones(1), mesh, [Partial()])})",
    ]
    for call in refusals:
        assert on_all(trainers, call) == ["invalid-argument"] * 2, call
    on_all(
        trainers, "shared.publish('q', sharded(1), version=1, rank=dist.get_rank(), world_size=2)"
    )
    assert worker("shared.attach('q', version=1, rank=1).placements['0.weight'].start") == [4, 0]


@pytest.mark.parametrize("in_place", [False, True])
def test_a_group_of_receivers_never_holds_two_steps(start_ranks, in_place):
    trainers = start_ranks(
        2,
        f"""
        sender = WeightSender("p", group=world, in_place={in_place})
        sender.send(weights(0), 0)

        def train():
            for step in range(1, 101):
                sender.send(weights(step), step)
        """,
    )
    workers = start_ranks(
        2,
        """
        receiver = WeightReceiver("p", rank=dist.get_rank(), group=world)

        def roll_out():
            seen = []
            while receiver.step < 100:
                receiver.update(None if len(seen) % 2 else 0)
                seen.append(held(receiver))
            return seen
        """,
    )
    on_all(workers, "None")
    for trainer in trainers:
        trainer.send("train()")
    first, second = on_all(workers, "roll_out()")
    assert first == second and all(step == value for step, value in first)
    # Nothing but their senders keeps the trainer's ranks together.
    assert len(dict(first)) >= 50
    assert [trainer.receive() for trainer in trainers] == [None, None]


@pytest.mark.parametrize("in_place", [False, True])
def test_a_rank_s_death_neither_hangs_the_others_nor_piles_up_their_shards(
    start_ranks, start, in_place
):
    survivor, victim = start_ranks(
        2,
        f"""
        sender = WeightSender("p", group=world, in_place={in_place})
        sender.send(weights(1), 1)
        caught = []
        warnings.showwarning = lambda warning, *_: caught.append(str(warning))
        """,
    )
    worker = start("receiver = WeightReceiver('p', rank=0)")
    assert worker("held(receiver)") == [1, 1]
    survivor.send("[sender.send(weights(step), step) for step in range(2, 12)]")
    victim.kill()
    survivor.receive()
    (warning,) = survivor("caught")
    assert "a rank has ended" in warning
    assert worker("receiver.update(), held(receiver)") == [False, [1, 1]]
    assert worker("len(shards())") == (1 if in_place else 2)


def test_the_recipes_for_updates_run_as_written(start_ranks, start):
    send, receive, _, _, _, copy, send_shards, receive_shards, recover = RECIPES
    trainer = start(RECIPE_PARTS + send)
    worker = start(RECIPE_PARTS + receive + recover)
    assert worker("seen") == [0, 0]
    copier = start("qkv = torch.ones(24, 8)\n" + copy)
    assert copier("qkv.sum().item()") == 0
    trainer("exec('step = 1'), train(model), sender.send(model.state_dict(), step)")
    assert worker("receiver.update(), generate(model, 0, 1)") == [True, None]
    assert copier("receiver.update(), qkv.mean().item()") == [True, 1]

    shard = "step = 7; model = fully_shard(make_model(), mesh=mesh); train(model)\n"
    on_all(start_ranks(2, RECIPE_PARTS + shard + send_shards), "None")
    workers = start_ranks(2, RECIPE_PARTS + receive_shards)
    assert on_all(workers, "generate(model, 0, 7), receiver.step") == [[None, 7]] * 2
