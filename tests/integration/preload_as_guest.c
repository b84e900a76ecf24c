/* What a program can see of libgdrshare.so without sharing anything. test_preload.py runs this with
 * and without the library, and with other_preload.c before and after it. Each must pass. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "common/driver/cuda_api.h"
#include "tests/support/check.h"

#define UNTOUCHED 12345

static const int *other_preload_calls(void) {
    return dlsym(RTLD_DEFAULT, "other_preload_calls");
}

static void finds_no_driver_where_there_is_none(void **state) {
    (void)state;
    void *const handles[] = {RTLD_DEFAULT, RTLD_NEXT, dlopen(NULL, RTLD_NOW),
                             dlopen("libc.so.6", RTLD_NOW)};
    FOR_EACH_ELEMENT (handle, handles) {
        assert_null(dlsym(*handle, "cuGetProcAddress_v2"));
        assert_non_null(strstr(dlerror(), "cuGetProcAddress_v2"));
        assert_null(dlsym(*handle, "no_such_function"));
        assert_non_null(dlerror());
        assert_non_null(dlsym(*handle, "getppid"));
        assert_null(dlerror());
    }
    assert_null(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
}

static void passes_on_results_and_errno(void **state) {
    (void)state;
    char name[64];
    snprintf(name, sizeof name, "/torch_%d_1_0", getpid());
    errno = UNTOUCHED;
    int fd = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    assert_int_equal(shm_unlink(name), 0);
    /* A CPU tensor can have the size of a file of reference counts. */
    assert_int_equal(ftruncate(fd, 80064), 0);
    long page = getpagesize();
    char *mapped = (char *)syscall(SYS_mmap, NULL, page, PROT_READ, MAP_SHARED, fd, page);
    assert_int_equal(pwrite(fd, "x", 1, page), 1);
    assert_int_equal(*mapped, 'x');
    assert_int_equal(close(fd), 0);
    assert_int_equal(errno, UNTOUCHED);

    assert_true(close(fd) == -1 && errno == EBADF);
    assert_true(shm_unlink(name) == -1 && errno == ENOENT);
    assert_true(shm_open(name, O_RDWR, 0) == -1 && errno == ENOENT);
    assert_true(close(INT32_MAX) == -1 && errno == EBADF);
    assert_true(shm_open("/cuda.shm.odd", O_RDWR, 0) == -1 && errno == ENOENT);
    assert_true(ftruncate(-1, 0) == -1 && errno == EBADF);
    /* This is pidfd_open(), for a pid that cannot exist. */
    assert_true(syscall(434, INT32_MAX, 0) == -1 && (errno == ESRCH || errno == ENOSYS));
    /* This is pidfd_getfd(), with no pidfd and with a number in the range of the aliases. */
    assert_true(syscall(438, -1, INT32_MAX, 0) == -1 && (errno == EBADF || errno == ENOSYS));
}

static void leaves_another_preload_its_calls(void **state) {
    (void)state;
    const int *calls = other_preload_calls();
    if (!calls)
        return;
    int before = *calls;
    close(-1);
    CudaResult (*get_handle)(CudaIpcHandle *, CudaAddress) =
        dlsym(RTLD_DEFAULT, "cuIpcGetMemHandle");
    assert_int_equal(*calls, before + 1);
    assert_int_equal(get_handle(&(CudaIpcHandle){0}, 0), CUDA_INVALID_VALUE);
    assert_int_equal(*calls, before + 2);
}

static void finds_the_driver_once_it_is_loaded(void **state) {
    (void)state;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL);
    void *const handles[] = {driver, RTLD_DEFAULT, RTLD_NEXT, dlopen(NULL, RTLD_NOW)};
    FOR_EACH_ELEMENT (handle, handles) {
        CudaResult (*get)(const char *, void **, int, uint64_t, int *) =
            dlsym(*handle, "cuGetProcAddress_v2");
        assert_null(dlerror());
        void *found = NULL;
        int status = -1;
        assert_int_equal(get("cuInit", &found, 12000, 0, &status), CUDA_OK);
        assert_ptr_equal(found, dlsym(driver, "cuInit"));
        assert_int_equal(get("cuIpcGetEventHandle", &found, 12000, 0, &status), CUDA_OK);
        assert_ptr_equal(found, dlsym(driver, "cuIpcGetEventHandle"));
        assert_int_equal(get("cuNoSuchCall", &found, 12000, 0, &status), CUDA_OK);
        assert_true(!found && status != 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(finds_no_driver_where_there_is_none),
        cmocka_unit_test(passes_on_results_and_errno),
        cmocka_unit_test(leaves_another_preload_its_calls),
        cmocka_unit_test(finds_the_driver_once_it_is_loaded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
