/* The importer's side of PyTorch's expandable segments, which segments.h explains. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "client/preload/guest.h"
#include "client/preload/next.h"
#include "client/preload/read_ahead.h"
#include "client/preload/segments.h"
#include "common/io.h"

/* The allocator imports a tensor in one thread, from pidfd_open() to the pidfd's close(). */
static THREAD_LOCAL struct {
    bool is_open;
    int pidfd;
    int pidfd_errno; /* If it is not 0, pidfd_open() failed, and `pidfd` only fills its place. */
    pid_t pid;
    bool has_sought_table;
    AliasTable table; /* of the process that has `pid` in this container; `fd` may be -1 */
} import;

/* This spares the search of /proc for each further tensor of one exporter. */
static THREAD_LOCAL int last_table_number;

static void end_import(void) {
    INTERLUDE;
    import.is_open = false;
    read_ahead_end_tensor();
    fd_close(&import.table.fd);
}

RUNS_EARLY static bool is_importing(int pidfd) {
    return import.is_open && pidfd == import.pidfd;
}

RUNS_EARLY void segment_note_close(int fd) {
    if (is_importing(fd))
        end_import();
}

static void begin_import(int pidfd, int pidfd_errno, pid_t pid) {
    if (import.is_open)
        end_import();
    import = (__typeof__(import)){
        .is_open = true, .pidfd = pidfd, .pidfd_errno = pidfd_errno, .pid = pid, .table.fd = -1};
    read_ahead_begin_tensor();
}

/* An earlier preload that wraps syscall() hides who has called pidfd_open(). An alias shows all the
 * same that it was the allocator. */
static void begin_unseen_import(int pidfd) {
    char path[48];
    AUTO_TEXT info = {0};
    snprintf(path, sizeof path, "/proc/self/fdinfo/%d", pidfd);
    const char *line =
        file_read_all(path, 4096, &info) < 0 ? NULL : strstr(text_string(&info), "\nPid:");
    if (line)
        begin_import(pidfd, 0, (pid_t)strtol(line + strlen("\nPid:"), NULL, 10));
}

int segment_open_pidfd(pid_t pid, unsigned flags) {
    int saved_errno = errno;
    int pidfd = (int)next_syscall(SYSCALL_PIDFD_OPEN, (long[SYSCALL_ARGUMENTS]){pid, flags});
    int pidfd_errno = pidfd < 0 ? errno : 0;
    if (pidfd < 0)
        pidfd = eventfd(0, EFD_CLOEXEC);
    if (pidfd < 0)
        return -1;
    begin_import(pidfd, pidfd_errno, pid);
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

static int take_alias(int alias) {
    int fd = take_from_container(alias);
    if (fd == -ESTALE)
        WARN_ONCE("refused an expandable segment, because its exporter has freed that memory. The "
                  "exporter must keep memory until its importers have opened it.");
    if (fd >= 0 || fd == -ESTALE)
        return fd;
    Error error;
    fd = read_ahead_take(import.pid, alias, &error);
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
    if (number >= ALIAS_MIN && !is_importing(pidfd))
        begin_unseen_import(pidfd);
    if (!is_importing(pidfd))
        return take_from_process(pidfd, number, flags);
    return number >= ALIAS_MIN ? take_alias(number) : take_real_number(number, flags);
}

int segment_get_fd(int pidfd, int number, unsigned flags) {
    int r = take_descriptor(pidfd, number, flags);
    if (r < 0)
        errno = -r;
    return r < 0 ? -1 : r;
}
