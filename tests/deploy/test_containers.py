"""podman containers that are given only the CDI device and a key."""

import shutil

import pytest

from support import SOURCE
from support.roots import OLDEST_CAT

RUN = "podman run --rm --device gdrd.io/broker=default"


@pytest.fixture(scope="module")
def images(site):
    """Images that have the example programs, but neither json-c nor any part of gdrd."""
    for image in ("debian-11", "glibc-2.28"):
        assert not list((site.folder / image).rglob("libjson-c*"))
        for name in ("publisher", "importer"):
            program = SOURCE / f"build-bundle-x86_64/build/client/example-{name}"
            shutil.copy(program, site.folder / image / name)


@pytest.mark.parametrize("pair", [("debian-11", "glibc-2.28"), ("glibc-2.28", "debian-11")])
def test_two_containers_share_a_buffer(site, images, pair):
    said = site.run(f"""
        export GDRD_KEY=$(gdrctl keygen)
        {RUN} -e GDRD_KEY --rootfs /site/{pair[0]}:O /publisher &
        {RUN} -e GDRD_KEY --user 1234 --rootfs /site/{pair[1]}:O /importer
        wait $!
    """)
    assert "with no copy, and every byte is right" in said and "sees the importer's write" in said


def test_a_container_has_its_own_space_and_no_operator_socket(site):
    inside = f"{RUN} --rootfs /site/debian-11:O"
    assert site.json(f"{inside} gdrctl ls")["space"].startswith("container:")
    assert site.run(f"{inside} printenv GDRD_SOCKET") == "/run/gdrd/gdrd.sock"
    site.run(f"{inside} gdrctl ls --all", status=2)
    site.run(f"{inside} rm /run/gdrd/gdrd.sock", status=1)


@pytest.mark.parametrize(("image", "cat"), [("debian-11", "cat"), ("glibc-2.28", OLDEST_CAT)])
@pytest.mark.parametrize(
    ("options", "start"),
    [
        ("", "gdrctl share --"),
        ("-e LD_PRELOAD=libgdrshare.so:libnccl-net-gdrd.so", ""),
        ("-v /usr/lib/gdrd/portable:/opt/gdrd:ro", "/opt/gdrd/bin/gdrctl share --"),
    ],
)
def test_a_containers_first_process_gets_the_preload(site, image, cat, options, start):
    command = f"{RUN} {options} --rootfs /site/{image}:O {start} {cat} /proc/1/maps 2>&1"
    said = site.run(command)
    assert "/libgdrshare.so" in said and "gdrctl" not in said and "ld.so:" not in said


def test_a_container_finds_the_plugin(site):
    inside = f"{RUN} --rootfs /site/debian-11:O gdrctl share --nccl --"
    assert site.run(f"{inside} printenv NCCL_NET_PLUGIN") == "/usr/lib/libnccl-net-gdrd.so"


def test_the_plain_bind_mounts(site):
    mounts = "-v /run/gdrd:/run/gdrd:ro -v /usr/lib/gdrd/portable:/opt/gdrd:ro"
    assert mounts in (SOURCE / "docs/containers.md").read_text()
    command = f"podman run --rm {mounts} --rootfs /site/debian-11:O /opt/gdrd/bin/gdrctl topo"
    assert len(site.json(command)["gpus"]) == 2
