#include "daemon/broker/fd_checks.h"

#include <inttypes.h>
#include <sys/stat.h>

#define FIXED_SIZE_SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)
#define SHM_FILE_BYTES_MAX MIB
#define NVIDIA_MAJOR 195
#define NVIDIACTL_MINOR 255

static bool has_seals(int fd, int required, int forbidden) {
    int seals = fcntl(fd, F_GET_SEALS);
    return seals >= 0 && (seals & required) == required && (seals & forbidden) == 0;
}

static bool is_shareable_memfd(int fd) {
    return has_seals(fd, FIXED_SIZE_SEALS, F_SEAL_WRITE | F_SEAL_FUTURE_WRITE) &&
           (fcntl(fd, F_GETFL) & (O_ACCMODE | O_APPEND)) == O_RDWR;
}

bool device_is_nvidiactl(mode_t mode, unsigned major, unsigned minor) {
    return S_ISCHR(mode) && major == NVIDIA_MAJOR && minor == NVIDIACTL_MINOR;
}

static bool is_nvidiactl(int fd) {
    /* A plain fstat() could wait for ever on a client's FUSE mount. */
    struct statx status;
    return statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &status) == 0 &&
           device_is_nvidiactl(status.stx_mode, status.stx_rdev_major, status.stx_rdev_minor);
}

static int check_memfd_size(int fd, uint64_t size, const char *what, Error *error) {
    struct stat status;
    if (fstat(fd, &status) < 0)
        return error_set_errno(error, errno, "look at the descriptor of %s", what);
    if ((uint64_t)status.st_size != size)
        return error_set(error, ERROR_FALSE_CLAIM, "Give the memfd's exact size.",
                         "%s is said to have %" PRIu64 " bytes, but its memfd has %" PRIu64, what,
                         size, (uint64_t)status.st_size);
    return 0;
}

int fd_check_host_chunk(int fd, uint64_t size, Error *error) {
    if (!is_shareable_memfd(fd))
        return error_set(error, ERROR_BAD_DESCRIPTOR, "Publish GPU memory with the kind 'cuda'.",
                         "a chunk of host memory is not a memfd");
    return check_memfd_size(fd, size, "a chunk", error);
}

int fd_check_chunk(int fd, Error *error) {
    if (is_shareable_memfd(fd) || is_nvidiactl(fd))
        return 0;
    return error_set(error, ERROR_BAD_DESCRIPTOR,
                     "Allocate with gdrclient_alloc(). Otherwise send what "
                     "cuMemExportToShareableHandle() returns, or a memfd sealed with "
                     "F_SEAL_SHRINK, F_SEAL_GROW and F_SEAL_SEAL.",
                     "a chunk's descriptor is neither /dev/nvidiactl nor a writable memfd sealed "
                     "against resizing");
}

/* Only files in memory answer F_GET_SEALS, so the fstat() after it cannot block. */
int fd_check_shm_file(int fd, Error *error) {
    struct stat status;
    if (has_seals(fd, 0, 0) && (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR &&
        fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
        (uint64_t)status.st_size <= SHM_FILE_BYTES_MAX)
        return 0;
    return error_set(error, ERROR_BAD_DESCRIPTOR,
                     "Mount a tmpfs on /dev/shm; in Kubernetes, an emptyDir with medium: Memory.",
                     "the descriptor is not a writable file of at most 1 MiB on a tmpfs");
}

int fd_check_metadata(int fd, uint64_t size, Error *error) {
    if (!has_seals(fd, FIXED_SIZE_SEALS | F_SEAL_WRITE, 0) ||
        (fcntl(fd, F_GETFL) & O_ACCMODE) == O_WRONLY)
        return error_set(error, ERROR_BAD_DESCRIPTOR,
                         "Seal it with F_SEAL_WRITE, F_SEAL_SHRINK, F_SEAL_GROW and F_SEAL_SEAL.",
                         "the metadata is not a readable memfd sealed against every change");
    return check_memfd_size(fd, size, "the metadata", error);
}
