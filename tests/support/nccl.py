"""NCCL's plugin and gdrd's relay, as tests use them."""

from support import BUILD, MIB, clean_environment
from support.programs import Agent

AGENT = BUILD / "tests/standin/nccl-agent"
PLUGIN = BUILD / "client/nccl/libnccl-net-gdrd.so"
SYSTEM_ERROR, INVALID_USAGE, REMOTE_ERROR = 2, 5, 6


def relay_of(daemon):
    """Returns what gdrd says about its relay, or None if there is none."""
    with daemon.connect() as connection:
        return connection.call("io.gdrd.node.GetService")["service"]["relay"]


class Rank(Agent):
    """A running tests/standin/nccl_agent.c."""

    def __init__(self, env, version=11, prefix=(), agent=AGENT, plugin=PLUGIN):
        command = [*prefix, agent, plugin, str(version)]
        env = {"NCCL_DEBUG": "WARN", "NCCL_PROTO": "LL,Simple"} | env
        env = {name: value for name, value in env.items() if value is not None}
        super().__init__(command, clean_environment(**env))

    def succeed(self):
        reply = self.receive()
        assert reply["result"] == 0, reply
        return reply

    def __call__(self, *words):
        self.send(*words)
        return self.succeed()

    def fails(self, result, cause, *words):
        if words:
            self.send(*words)
        reply = self.receive()
        assert reply["result"] == result and cause in reply["log"], reply


def link(sender, receiver, slot=0, kinds=("gpu", "gpu"), size=2 * MIB):
    """Connects two ranks, gives each a buffer, and returns what the sender has logged."""
    log = sender("connect", slot, receiver("listen", slot)["handle"])["log"]
    receiver("accept", slot)
    for rank, kind in zip((sender, receiver), kinds, strict=False):
        rank("register", slot, kind, size)
    return log


def stream(sender, receiver, count=20, sizes=(4096,), slot=0):
    """Sends messages, and checks every byte."""
    for rank in sender, receiver:
        rank.send("stream", slot, count, *sizes)
    for rank in receiver, sender:
        rank.succeed()
