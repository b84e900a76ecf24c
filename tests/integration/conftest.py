import pytest

from support.nodes import Node


@pytest.fixture
def node(folder):
    return Node(folder / "node")
