"""What the operator sees of exports, and can take away."""

import pytest

from support import HOST, MIB
from support.drivers import GPU_A, GPU_B, PCI_B

KEY = "sixteen bytes or more"


@pytest.fixture
def tenants(daemon, start_agent):
    own, keyed = start_agent(), start_agent(GDRD_KEY=KEY)
    own.share("a", 0, MIB)
    own.share("host", HOST, MIB, slot=1)
    keyed.share("b", 1, 3 * MIB)
    keyed.share("shared-name", 0, MIB, slot=1)
    own("publish", 0, "shared-name")
    return own, keyed


def test_ls_all_gives_memory_an_owner(daemon, tenants, start_agent):
    importers = [start_agent(GDRD_KEY=KEY) for _ in range(10)]
    for importer in (*importers, importers[5]):
        importer("routes", "b", 1)
    (export,) = daemon.json("ls", "--gpu", PCI_B)["exports"]
    assert export["publisher"]["pid"] == tenants[1].pid()
    assert [visitor["pid"] for visitor in export["importers"]] == [
        importers[n].pid() for n in (5, 9, 8, 7, 6, 4, 3, 2)
    ]
    text = daemon.gdrctl("ls", "--all").text
    assert f"{GPU_B}: 4 MiB\n  b: 4 MiB, process, in the space key:" in text
    assert f"pid {importers[5].pid()}," in text and max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize(
    ("words", "left"),
    [
        (["--all"], []),
        (["--gpu", GPU_A], ["b", "host"]),
        (["--gpu", GPU_B[:12].lower()], ["a", "host", "shared-name", "shared-name"]),
        (["--gpu", "host"], ["a", "b", "shared-name", "shared-name"]),
        (["--space", "KEYED"], ["a", "host", "shared-name"]),
        (["shared-name", "--space", "KEYED"], ["a", "b", "host", "shared-name"]),
        (["--space", "KEYED", "--gpu", GPU_B], ["a", "host", "shared-name", "shared-name"]),
    ],
)
def test_the_operator_withdraws(daemon, tenants, words, left):
    space = daemon.json("ls", env={"GDRD_KEY": KEY})["space"]
    answer = daemon.json("rm", *(space if word == "KEYED" else word for word in words), status=0)
    assert sorted(daemon.names()) == left and len(answer["exports"]) == 5 - len(left)
    assert tenants[0].holds(0, 1)


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ([], 2),
        (["--space", "key:"], 0),
        (["--space", ""], 0),
        (["--gpu", "GPU-"], 0),
        (["--publisher", "uid:"], 0),
        (["--publisher", "job:1"], 0),
        (["absent", "--all"], 1),
    ],
)
def test_a_vague_choice_withdraws_nothing(daemon, tenants, words, status):
    daemon.gdrctl("rm", *words, status=status)
    with daemon.connect(admin=True) as operator, daemon.connect() as tenant:
        operator.fails("InvalidParameter", "io.gdrd.admin.Withdraw", name="a")
        tenant.fails("OperatorOnly", "io.gdrd.admin.Withdraw", all=True)
    assert len(daemon.names()) == 5


@pytest.mark.parametrize("words", [[], ["--all"]])
def test_rm_tells_of_the_exports_under_an_absent_name(daemon, words):
    for name in ("policy/run-1/a", "policy/run-1/b", "policy2"):
        daemon.gdrctl("put", name, "-", "--host", stdin=b"x")
    complaint = daemon.gdrctl("rm", "policy", *words, status=1).errors
    assert "but 2 under 'policy/'" in complaint and "withdraw(" in complaint
    assert "under" not in daemon.gdrctl("rm", "pol", *words, status=1).errors
    assert len(daemon.names()) == 3


def test_a_row_stays_on_one_line_in_a_pipe(daemon):
    daemon.gdrctl("put", "n" * 90, "-", "--host", stdin=b"x")
    assert len(daemon.gdrctl("ls").text.splitlines()) == 2


def test_a_publisher_s_exports_are_found_in_every_space(daemon, tenants):
    workload = daemon.json("ls")["space"]
    assert len(daemon.json("ls", "--space", workload)["exports"]) == 3
    assert len(daemon.json("rm", "--publisher", workload)["exports"]) == 5
