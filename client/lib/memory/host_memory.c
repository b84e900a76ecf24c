/* Host memory, which lives in memfds. They are sealed against resizing, because a process that
 * shrank one would make every other process fault on its mapping. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include "client/lib/memory/buffer.h"
#include "client/lib/memory/headroom.h"

/* Pages are allocated in steps, between which the deadline is checked. */
#define COMMIT_STEP_BYTES (2 * MIB)
/* Other processes of the cgroup may be allocating too, so the headroom is read again this often. */
#define HEADROOM_PERIOD_BYTES (64 * MIB)
/* Holes of up to this size are not worth the time that it takes an import to read the headroom. */
#define HARMLESS_HOLE_BYTES MIB

/* Reserves addresses anywhere, or in place of whatever is mapped at `address`. */
static void *map_nothing(void *address, size_t size) {
    return mmap(address, size, PROT_NONE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0), -1, 0);
}

static int reserve(gdrclient_buffer *buffer, Error *error) {
    void *base = map_nothing(NULL, buffer->total_size);
    if (base == MAP_FAILED)
        return error_set_errno(error, errno, "reserve %zu bytes of addresses", buffer->total_size);
    buffer->base = base;
    return 0;
}

/* Returns how many of a memfd's first `size` bytes are sure to have no page yet. */
static size_t measure_holes(int memfd, size_t size) {
    struct stat status;
    if (fstat(memfd, &status) < 0)
        return 0;
    return size - u64_min((uint64_t)status.st_blocks * 512, size);
}

static int map_chunk(gdrclient_buffer *buffer, const SharedChunk *chunk, Error *error) {
    size_t size = chunk->size;
    int protection = buffer->is_read_only ? PROT_READ : PROT_READ | PROT_WRITE;
    if (mmap(buffer->base + buffer->mapped_size, size, protection, MAP_SHARED | MAP_FIXED,
             chunk->fd, 0) == MAP_FAILED)
        return error_set_errno(error, errno, "map %zu bytes of shared memory", size);
    buffer->mapped_size += size;
    buffer->hole_size += measure_holes(chunk->fd, size);
    return buffer_hold_chunk(buffer, (HeldChunk){.size = size}, error);
}

static int unmap(gdrclient_buffer *buffer, Error *error) {
    if (map_nothing(buffer->base, buffer->total_size) == MAP_FAILED)
        return error_set_errno(error, errno, "unmap shared memory");
    buffer->mapped_size = 0;
    return 0;
}

/* Maps the chunks that are at `from` at `to` as well, each in one step and without its fd. That is
 * what mremap() does with an old size of 0. */
static int duplicate_chunks(const HeldChunks *chunks, char *from, char *to, Error *error) {
    size_t at = 0;
    FOR_EACH (chunk, chunks->items, chunks->count) {
        if (mremap(from + at, 0, chunk->size, MREMAP_MAYMOVE | MREMAP_FIXED, to + at) == MAP_FAILED)
            return error_set_errno(error, errno, "remap %zu bytes of shared memory", chunk->size);
        at += chunk->size;
    }
    return 0;
}

/* `backup` keeps the old chunks within reach while the new ones cover them. */
static int replace_with_backup(gdrclient_buffer *buffer, const gdrclient_buffer *staged,
                               char *backup, Error *error) {
    int r = duplicate_chunks(&buffer->chunks, buffer->base, backup, error);
    if (r < 0)
        return r;
    r = duplicate_chunks(&staged->chunks, staged->base, buffer->base, error);
    if (r >= 0) {
        buffer->mapped_size = buffer->total_size;
        return 0;
    }
    Error unused;
    if (buffer->is_asleep || duplicate_chunks(&buffer->chunks, backup, buffer->base, &unused) < 0) {
        (void)unmap(buffer, &unused);
        buffer->mapped_size = 0;
    }
    return r;
}

static int replace(gdrclient_buffer *buffer, gdrclient_buffer *staged, Error *error) {
    void *backup = map_nothing(NULL, buffer->total_size);
    if (backup == MAP_FAILED)
        return error_set_errno(error, errno, "reserve %zu bytes of addresses", buffer->total_size);
    int r = replace_with_backup(buffer, staged, backup, error);
    munmap(backup, buffer->total_size);
    return r;
}

static int do_nothing(gdrclient_buffer *buffer, Error *error) {
    (void)buffer, (void)error;
    return 0;
}

/* The kernel makes a memfd of any size. Without this check an impossible size would succeed, and
 * the process would be killed later, while it filled the buffer. */
static bool could_ever_fit(size_t size) {
    struct sysinfo system;
    return sysinfo(&system) < 0 || size / system.mem_unit <= system.totalram + system.totalswap;
}

static int allocate(gdrclient_buffer *buffer, gdrclient_fabric fabric, Error *error) {
    if (fabric != GDRCLIENT_FABRIC_OFF) {
        int r = buffer_do_without_fabric(buffer, fabric, "it is host memory", "Allocate on a GPU.",
                                         error);
        if (r < 0)
            return r;
    }
    buffer->total_size = allocation_size(buffer->size, (size_t)getpagesize());
    if (!could_ever_fit(buffer->total_size))
        return error_set(error, ERROR_NO_MEMORY, "Ask for less.",
                         "%zu bytes are more than all of this machine's memory", buffer->size);
    buffer->memfd = memfd_create("gdrd-buffer", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (buffer->memfd < 0 || file_identity_read(buffer->memfd, &buffer->memfd_identity) < 0 ||
        ftruncate(buffer->memfd, (off_t)buffer->total_size) < 0 ||
        fcntl(buffer->memfd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
        return error_set_errno(error, errno, "make %zu bytes of shared memory", buffer->total_size);
    int r = reserve(buffer, error);
    if (r < 0)
        return r;
    SharedChunk chunk = {.fd = buffer->memfd, .size = buffer->total_size};
    return map_chunk(buffer, &chunk, error);
}

static int check_memfd(const gdrclient_buffer *buffer, Error *error) {
    if (fd_has_identity(buffer->memfd, buffer->memfd_identity))
        return 0;
    error_format(error, ERROR_SYSTEM,
                 "Keep inherited descriptors open, or copy the bytes into a new buffer.",
                 "this process has closed the buffer's file descriptor");
    error->system_errno = EBADF;
    return error_result(error);
}

/* Whether `size` more bytes fit this process. If not, it words the two amounts in `shortfall`. */
static bool has_room_for(uint64_t size, Text *shortfall) {
    Headroom headroom = headroom_measure("");
    /* The kernel's index of the pages is charged too, and the process must be able to go on. */
    if (size + size / 256 + MIB <= headroom.bytes)
        return true;
    text_append_size(shortfall, size);
    text_printf(shortfall, " of it are not yet allocated, and %s has room for ",
                headroom.is_of_cgroup ? "this process's memory cgroup" : "the machine");
    text_append_size(shortfall, headroom.bytes);
    return false;
}

/* On older kernels, any signal makes fallocate() undo all that it did. The step therefore shrinks
 * until it fits between two signals. */
static int allocate_pages(int memfd, size_t start, size_t end, Deadline *deadline, Error *error) {
    size_t step = COMMIT_STEP_BYTES;
    while (start < end) {
        int r = deadline_check(deadline, error);
        if (r < 0)
            return r;
        size_t size = u64_min(step, end - start);
        if (fallocate(memfd, 0, (off_t)start, (off_t)size) == 0)
            start += size;
        else if (errno == EINTR)
            step = u64_max(step / 2, (size_t)getpagesize());
        else
            return error_set_errno(error, errno, "allocate the pages of a persistent export");
    }
    return 0;
}

int host_memory_commit(const gdrclient_buffer *buffer, Deadline *deadline, Error *error) {
    int r = check_memfd(buffer, error);
    if (r < 0)
        return r;
    for (size_t start = 0; start < buffer->total_size; start += HEADROOM_PERIOD_BYTES) {
        size_t missing = measure_holes(buffer->memfd, buffer->total_size);
        if (missing == 0)
            break;
        AUTO_TEXT shortfall = {0};
        if (!has_room_for(missing, &shortfall))
            return error_set(error, ERROR_NO_MEMORY,
                             "Publish less, free some memory, or raise the memory limit of this "
                             "job or container.",
                             "persistent host memory is charged to its publisher, but %s",
                             text_string(&shortfall));
        size_t end = u64_min(start + HEADROOM_PERIOD_BYTES, buffer->total_size);
        r = allocate_pages(buffer->memfd, start, end, deadline, error);
        if (r < 0)
            return r;
    }
    return 0;
}

int host_memory_check_holes(const gdrclient_buffer *buffer, Error *error) {
    size_t missing = u64_min(buffer->hole_size, buffer->size);
    AUTO_TEXT shortfall = {0};
    if (missing <= HARMLESS_HOLE_BYTES || has_room_for(missing, &shortfall))
        return 0;
    return error_set(error, ERROR_NO_MEMORY,
                     "Have its publisher allocate every page, as libgdrclient does since 0.2.0, or "
                     "raise the memory limit of this job or container.",
                     "reading the export would be charged to this process: %s",
                     text_string(&shortfall));
}

static int export_chunk(const gdrclient_buffer *buffer, size_t at, SharedChunk *ret, Error *error) {
    (void)at;
    int r = check_memfd(buffer, error);
    if (r < 0)
        return r;
    *ret =
        (SharedChunk){.fd = fcntl(buffer->memfd, F_DUPFD_CLOEXEC, 3), .size = buffer->total_size};
    if (ret->fd < 0)
        return error_set_errno(error, errno, "duplicate the buffer's descriptor");
    return 0;
}

static int copy(gdrclient_buffer *buffer, void *to, const void *from, size_t size, bool is_write,
                Error *error) {
    (void)buffer, (void)is_write, (void)error;
    memmove(to, from, size);
    return 0;
}

static void release(gdrclient_buffer *buffer) {
    if (buffer->base)
        munmap(buffer->base, buffer->total_size);
    fd_close_if_same(&buffer->memfd, buffer->memfd_identity);
}

const MemoryKind host_memory = {
    .allocate = allocate,
    .export_chunk = export_chunk,
    .reserve = reserve,
    .map_chunk = map_chunk,
    .finish = do_nothing,
    .copy = copy,
    .replace = replace,
    .unmap = unmap,
    .release = release,
};
