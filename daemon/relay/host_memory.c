#include "daemon/relay/host_memory.h"

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "daemon/broker/fd_checks.h"

bool is_file_in_memory(int fd) {
    return fcntl(fd, F_GET_SEALS) >= 0;
}

/* A memfd of huge pages would raise SIGBUS when the kernel has none left. */
static bool fix_size(int fd, uint64_t size) {
    struct statfs system;
    struct stat status;
    return fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0 && fstatfs(fd, &system) == 0 &&
           system.f_type == TMPFS_MAGIC && fstat(fd, &status) == 0 &&
           (uint64_t)status.st_size == size;
}

/* The seal leaves existing mappings writable. Linux knows it since 5.1. */
static bool fix_pages(int fd, uint64_t size) {
    return (fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE) == 0 || errno == EINVAL) &&
           lseek(fd, 0, SEEK_HOLE) == (off_t)size;
}

static int refuse(Error *error) {
    return error_set(error, ERROR_BAD_DESCRIPTOR, "Use the plugin of the host's release of gdrd.",
                     "gdrd's relay takes host memory only as a memfd of the size claimed, without "
                     "holes, that it can seal");
}

int host_memory_map(int fd, uint64_t size, void **ret, Error *error) {
    if (!fix_size(fd, size))
        return refuse(error);
    void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (address == MAP_FAILED)
        return error_set_errno(error, errno, "map host memory in the relay");
    if (!fix_pages(fd, size)) {
        munmap(address, size);
        return refuse(error);
    }
    *ret = address;
    return 0;
}
