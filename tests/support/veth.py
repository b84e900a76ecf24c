"""Joins the network namespaces of processes by veth pairs. It speaks netlink itself, because a GPU
machine's image often lacks iproute2."""

import concurrent.futures
import ctypes
import fcntl
import itertools
import os
import socket
import struct

from support import eventually

CLONE_NEWNET = 0x40000000
RTM_NEWLINK, RTM_SETLINK, RTM_NEWADDR = 16, 19, 20
REQUEST_WITH_ACK, CREATE = 0x5, 0x400
IFLA_IFNAME, IFLA_LINKINFO, IFLA_NET_NS_PID = 3, 18, 19
IFLA_INFO_KIND, IFLA_INFO_DATA, VETH_INFO_PEER = 1, 2, 1
IFA_ADDRESS, IFA_LOCAL = 1, 2
IFF_UP, IFF_RUNNING = 0x1, 0x40
SIOCGIFFLAGS = 0x8913


def address(index):
    return f"10.77.0.{index + 1}"


def attribute(kind, value):
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def link(name, flags=0):
    header = struct.pack("BxHiII", socket.AF_UNSPEC, 0, 0, flags, flags)
    return header + attribute(IFLA_IFNAME, name.encode() + b"\0")


def ask(kind, flags, body):
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(
            struct.pack("IHHII", 16 + len(body), kind, REQUEST_WITH_ACK | flags, 1, 0) + body
        )
        (result,) = struct.unpack_from("i", kernel.recv(4096), 16)
    assert result == 0, os.strerror(-result)


def within(pid, function, *arguments):
    """Calls `function` on a thread that has entered the process's network namespace."""

    def run():
        with open(f"/proc/{pid}/ns/net") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
        function(*arguments)

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        thread.submit(run).result()


def add_pair(own, other, other_pid):
    far_end = link(f"veth{own}") + attribute(IFLA_NET_NS_PID, struct.pack("I", other_pid))
    kind = attribute(IFLA_INFO_KIND, b"veth")
    data = attribute(IFLA_INFO_DATA, attribute(VETH_INFO_PEER, far_end))
    ask(RTM_NEWLINK, CREATE, link(f"veth{other}") + attribute(IFLA_LINKINFO, kind + data))


def bring_up(own, other):
    name = f"veth{other}"
    header = struct.pack("BBBBI", socket.AF_INET, 32, 0, 0, socket.if_nametoindex(name))
    local, peer = (socket.inet_aton(address(index)) for index in (own, other))
    ask(RTM_NEWADDR, CREATE, header + attribute(IFA_LOCAL, local) + attribute(IFA_ADDRESS, peer))
    ask(RTM_SETLINK, 0, link(name, IFF_UP))


def await_running(other):
    """The kernel sets this flag up to a second late, and NCCL ignores a link without it."""

    def is_running():
        with socket.socket() as any_socket:
            request = struct.pack("40s", f"veth{other}".encode())
            (flags,) = struct.unpack_from("H", fcntl.ioctl(any_socket, SIOCGIFFLAGS, request), 16)
        return flags & IFF_RUNNING

    eventually(is_running, "the link runs")


def join_all(pids):
    """Gives each pair of the processes a link. The one at `index` has `address(index)` on all."""
    for own, other in itertools.combinations(range(len(pids)), 2):
        within(pids[own], add_pair, own, other, pids[other])
    for own, other in itertools.permutations(range(len(pids)), 2):
        within(pids[own], bring_up, own, other)
    for own, other in itertools.permutations(range(len(pids)), 2):
        within(pids[own], await_running, other)
