"""The labels that gdrd gives Node Feature Discovery."""

from datetime import datetime, timedelta, timezone

import pytest

from support import eventually
from support.nodes import ACS

CLUSTER = "12345678-0000-4000-8000-00000000abcd"
HEALTHY = {"gpudirect": "yes", "method.dmabuf": "yes", "method.peermem": "yes"}


@pytest.fixture
def labels(node, folder, start_daemon, configure):
    file = folder / "features"

    def read():
        if not file.exists():
            start_daemon("--root", node.save(), *configure(f"LabelsFile = {file}"))
            eventually(file.exists, "the labels are written")
        expiry, *lines = file.read_text().splitlines()
        ends = datetime.strptime(expiry, "# +expiry-time=%Y-%m-%dT%H:%M:%S%z")
        assert timedelta(minutes=5) < ends - datetime.now(timezone.utc) < timedelta(minutes=11)
        return dict(line.removeprefix("gdrd.io/").split("=") for line in lines)

    return read


def join_clique(node, cliques, cluster=CLUSTER):
    for gpu, clique in zip(node.gpus, cliques):
        gpu.probe |= {"fabric_state": 3, "cluster_uuid": cluster, "clique": clique}


def test_labels_follow_the_node(node, labels):
    node.add_rails(2)
    join_clique(node, [7, 7])
    assert labels() == HEALTHY | {"clique": f"{CLUSTER}.7"}
    node.remove_peermem()
    eventually(lambda: labels()["method.peermem"] == "no", "the label follows")
    assert labels()["gpudirect"] == "yes"


def test_the_worst_pair_counts_and_a_split_clique_does_not(node, labels):
    node.add_rails(2)[1].nic_port.set_capabilities({ACS: 0x1D})
    join_clique(node, [7, 8])
    assert labels() == HEALTHY | {"gpudirect": "degraded"}


def test_unknown_is_not_no(node, labels):
    node.add_rails(2)
    node.gpus[1].probe = None
    assert labels() == dict.fromkeys(HEALTHY, "unknown")


def test_a_node_without_a_nic(node, labels):
    node.host_bridge().gpu()
    assert labels() == {"gpudirect": "no"}


def test_a_cluster_that_is_no_uuid_makes_no_label(node, labels):
    node.add_rails(1)
    join_clique(node, [1], cluster="x\nexample.org/admin=true")
    assert labels() == HEALTHY
