/* The importer's side of PyTorch's expandable segments, which segments.h explains. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "client/preload/guest.h"
#include "client/preload/next.h"
#include "client/preload/segments.h"

/* Most tensors have no more allocations than this. A larger one gets full replies afterwards. */
#define FIRST_FETCH_COUNT 8

/* The allocator imports a tensor in one thread, from pidfd_open() to the pidfd's close(). */
static THREAD_LOCAL struct {
    bool is_open;
    int pidfd;
    int pidfd_errno; /* If it is not 0, pidfd_open() failed, and `pidfd` only fills its place. */
    pid_t pid;
    bool has_sought_table;
    AliasTable table; /* of the process that has `pid` in this container; `fd` may be -1 */
    int first_fetched;
    FdList fetched;
} import;

/* This spares the search of /proc for each further tensor of one exporter. */
static THREAD_LOCAL int last_table_number;

static void close_fetched(void) {
    FOR_EACH (fd, import.fetched.fds, import.fetched.count)
        fd_close(fd);
}

static void end_import(void) {
    import.is_open = false;
    close_fetched();
    fd_close(&import.table.fd);
}

RUNS_EARLY void segment_note_close(int fd) {
    if (import.is_open && fd == import.pidfd)
        end_import();
}

int segment_open_pidfd(pid_t pid, unsigned flags) {
    int saved_errno = errno;
    if (import.is_open)
        end_import();
    int pidfd = (int)next_syscall(SYSCALL_PIDFD_OPEN, (long[SYSCALL_ARGUMENTS]){pid, flags});
    int pidfd_errno = pidfd < 0 ? errno : 0;
    if (pidfd < 0)
        pidfd = eventfd(0, EFD_CLOEXEC);
    if (pidfd < 0)
        return -1;
    import = (__typeof__(import)){
        .is_open = true, .pidfd = pidfd, .pidfd_errno = pidfd_errno, .pid = pid, .table.fd = -1};
    errno = saved_errno;
    return pidfd;
}

static int take_from_process(int pidfd, int number, unsigned flags) {
    long fd = next_syscall(SYSCALL_PIDFD_GETFD, (long[SYSCALL_ARGUMENTS]){pidfd, number, flags});
    return fd >= 0 ? (int)fd : negative_errno();
}

/* Returns whether the process's descriptor `number` is its table of aliases. */
static bool try_table(int number) {
    char path[64];
    char target[64] = "";
    snprintf(path, sizeof path, "/proc/%d/fd/%d", import.pid, number);
    if (readlink(path, target, sizeof target - 1) < 0)
        return false;
    const char *digits = string_after(target, "/memfd:" ALIAS_TABLE_PREFIX);
    long first_alias = digits ? strtol(digits, NULL, 16) : 0;
    if (first_alias < ALIAS_MIN || first_alias > INT32_MAX)
        return false;
    import.table = (AliasTable){take_from_process(import.pidfd, number, 0), (int)first_alias};
    last_table_number = number;
    return true;
}

static void seek_table(void) {
    import.has_sought_table = true;
    if (import.pidfd_errno != 0 || try_table(last_table_number))
        return;
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/fd", import.pid);
    DIR *folder = opendir(path);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (try_table((int)strtol(entry->d_name, NULL, 10)))
            break;
    closedir(folder);
}

/* Fails with -ESTALE only if the exporter is in this container and has closed the alias. */
static int take_from_container(int alias) {
    if (import.pid == getpid())
        return segment_open_own(alias);
    if (!import.has_sought_table)
        seek_table();
    int number = import.table.fd >= 0 ? alias_table_look_up(&import.table, alias) : -ENOENT;
    if (number < 0)
        return number;
    AUTO_CLOSE int fd = take_from_process(import.pidfd, number, 0);
    /* The exporter may have closed the descriptor meanwhile, and opened another file. */
    if (alias_table_look_up(&import.table, alias) != number)
        return -ESTALE;
    return fd_move(&fd);
}

static int take_fetched(int alias) {
    size_t index = (unsigned)(alias - import.first_fetched);
    return index < import.fetched.count ? fd_move(&import.fetched.fds[index]) : -1;
}

static int take_from_gdrd(int alias, Error *error) {
    bool has_run_out = alias - import.first_fetched == (int)import.fetched.count;
    size_t count = u64_min(has_run_out ? CHUNKS_PER_MESSAGE : FIRST_FETCH_COUNT,
                           (uint64_t)(INT32_MAX - alias) + 1);
    FileName names[CHUNKS_PER_MESSAGE];
    for (size_t i = 0; i < count; i++)
        names[i] = segment_name(import.pid, alias + (int)i);
    close_fetched();
    import.first_fetched = alias;
    int r = fetch_files(names, count, FETCH_NEEDED, &import.fetched, error);
    return r < 0 ? r : take_fetched(alias);
}

static int take_alias(int alias) {
    int fd = take_fetched(alias);
    if (fd >= 0)
        return fd;
    fd = take_from_container(alias);
    if (fd == -ESTALE)
        WARN_ONCE("refused an expandable segment, because its exporter has freed that memory. The "
                  "exporter must keep memory until its importers have opened it.");
    if (fd >= 0 || fd == -ESTALE)
        return fd;
    Error error;
    fd = take_from_gdrd(alias, &error);
    if (fd >= 0)
        return fd;
    WARN_ONCE("cannot map an expandable segment of another process: %s. %s", error.message,
              error.remedy);
    return error.code == ERROR_NO_SUCH_EXPORT ? -ESTALE : fd;
}

/* A real number comes from an exporter without this library. If it has this process's pid, it is in
 * another container, and the number would give some unrelated file of this process. */
static int take_real_number(int number, unsigned flags) {
    if (import.pidfd_errno == 0 && import.pid != getpid())
        return take_from_process(import.pidfd, number, flags);
    WARN_ONCE("cannot map an expandable segment. " START_BOTH_SIDES);
    return import.pidfd_errno != 0 ? -import.pidfd_errno : -ESRCH;
}

static int take_descriptor(int pidfd, int number, unsigned flags) {
    INTERLUDE;
    if (!import.is_open || pidfd != import.pidfd)
        return take_from_process(pidfd, number, flags);
    return number >= ALIAS_MIN ? take_alias(number) : take_real_number(number, flags);
}

int segment_get_fd(int pidfd, int number, unsigned flags) {
    int r = take_descriptor(pidfd, number, flags);
    if (r < 0)
        errno = -r;
    return r < 0 ? -1 : r;
}
