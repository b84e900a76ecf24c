"""What gdrd relies on the CUDA driver to do. The stand-in must answer as the real driver does."""

import ctypes
import os

import pytest

from support.cuda import FABRIC, GRANULE, in_child

INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, NO_DEVICE, INVALID_DEVICE = 1, 2, 3, 100, 101
INVALID_CONTEXT, NOT_PERMITTED, NOT_SUPPORTED, UNKNOWN = 201, 800, 801, 999


@pytest.fixture
def ask(driver):
    return lambda function, **env: in_child(driver.environment() | env, function)


def imported(cuda, size=2 * GRANULE, **options):
    result, handle = cuda.start().import_fd(cuda.exported_fd(size, **options))
    assert result == 0
    return handle


def test_nothing_works_before_init(ask):
    assert ask(lambda cuda: cuda.create()[0]) == NOT_INITIALIZED


@pytest.mark.parametrize("visible", ["", "GPU-00000000-0000-0000-0000-000000000000"])
def test_no_visible_gpu(ask, visible):
    assert ask(lambda cuda: cuda.raw.cuInit(0), CUDA_VISIBLE_DEVICES=visible) == NO_DEVICE


def test_init_does_not_survive_fork(ask):
    def fork_and_init(cuda):
        cuda.start()
        if (pid := os.fork()) == 0:
            os._exit(cuda.raw.cuInit(0))
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    assert ask(fork_and_init) == NOT_INITIALIZED


@pytest.mark.parametrize(
    ("options", "result"),
    [
        ({"size": 0}, INVALID_VALUE),
        ({"size": 4096}, INVALID_VALUE),
        ({"size": 1 << 40}, OUT_OF_MEMORY),
        ({"device": 99}, INVALID_DEVICE),
    ],
)
def test_create_refuses(ask, options, result):
    assert ask(lambda cuda: cuda.start().create(**options)[0]) == result


def test_fabric_allocation_without_a_channel(ask, driver):
    if driver.has_imex_channel():
        pytest.skip("this host has an IMEX channel")
    assert ask(lambda cuda: cuda.start().create(handle_types=FABRIC)[0]) == NOT_PERMITTED


def test_only_memory_created_for_it_exports(ask):
    assert ask(lambda cuda: cuda.export(cuda.start().create(handle_types=0)[1])[0]) == INVALID_VALUE


def test_an_imported_handle_does_not_export(ask):
    assert ask(lambda cuda: cuda.export(imported(cuda))[0]) == INVALID_VALUE


def test_an_exported_descriptor_is_close_on_exec(ask):
    assert not ask(lambda cuda: os.get_inheritable(cuda.start().exported_fd()))


@pytest.mark.parametrize(
    "make_fd", [lambda: os.open("/dev/null", os.O_RDWR), lambda: os.memfd_create("other")]
)
def test_other_descriptors_do_not_import(ask, make_fd):
    assert ask(lambda cuda: cuda.start().import_fd(make_fd())[0]) == UNKNOWN


@pytest.mark.parametrize(
    ("size", "result"),
    [
        (2 * GRANULE, 0),
        (GRANULE, NOT_SUPPORTED),
        (3 * GRANULE, NOT_SUPPORTED),
        (4096, INVALID_VALUE),
    ],
)
def test_an_import_maps_only_with_its_exact_size(ask, size, result):
    assert ask(lambda cuda: cuda.map(imported(cuda), size)[0]) == result


@pytest.mark.parametrize(("rdma", "is_imported", "shown"), [(0, 0, 0), (1, 0, 1), (1, 1, 0)])
def test_the_rdma_flag_shows_only_to_the_allocator(ask, rdma, is_imported, shown):
    def read_back(cuda):
        cuda.start()
        handle = imported(cuda, GRANULE, rdma=rdma) if is_imported else cuda.create(rdma=rdma)[1]
        address = cuda.map(handle, GRANULE)[1]
        return cuda.grant(address, GRANULE), *cuda.is_rdma_capable(address)

    assert ask(read_back) == (0, 0, shown)


def test_a_copy_needs_a_context_and_access(ask):
    def copy_thrice(cuda):
        address = cuda.map(imported(cuda), 2 * GRANULE)[1]
        without_context = cuda.write(address, b"x")
        cuda.push_context()
        without_access = cuda.write(address, b"x")
        cuda.grant(address, 2 * GRANULE)
        return without_context, without_access, cuda.write(address, b"x")

    assert ask(copy_thrice) == (INVALID_CONTEXT, INVALID_VALUE, 0)


def test_a_fabric_import_without_a_channel(ask, driver):
    if driver.has_imex_channel():
        pytest.skip("this host has an IMEX channel")

    def import_fabric(cuda):
        handle, bytes_ = ctypes.c_uint64(), ctypes.create_string_buffer(b"\1" * 64)
        return cuda.start().raw.cuMemImportFromShareableHandle(ctypes.byref(handle), bytes_, FABRIC)

    assert ask(import_fabric) == NOT_PERMITTED


def test_a_dmabuf_needs_a_context(ask):
    def export_twice(cuda):
        address = cuda.map(imported(cuda, GRANULE), GRANULE)[1]
        cuda.grant(address, GRANULE)
        arguments = (
            ctypes.byref(ctypes.c_int()),
            address,
            ctypes.c_size_t(GRANULE),
            1,
            ctypes.c_uint64(0),
        )
        without_context = cuda.raw.cuMemGetHandleForAddressRange(*arguments)
        cuda.push_context()
        return without_context, cuda.raw.cuMemGetHandleForAddressRange(*arguments)

    assert ask(export_twice) == (INVALID_CONTEXT, 0)
