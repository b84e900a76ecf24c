#include "common/program/program.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/clock.h"
#include "config.h"

#define DELETED_SUFFIX " (deleted)"

/* Where this program was when it started. A path is empty if it is unknown. */
static struct {
    bool is_known;
    char file[PATH_MAX];    /* as /proc/self/exe named it */
    char command[PATH_MAX]; /* as it was started, absolute but with its symbolic links */
} origin;

static void read_own_path(char path[static PATH_MAX]) {
    ssize_t length = readlink("/proc/self/exe", path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = '\0';
}

void program_remember_location(void) {
    if (origin.is_known)
        return;
    origin.is_known = true;
    read_own_path(origin.file);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the auxiliary vector holds pointers as numbers. */
    const char *command = string_or((const char *)getauxval(AT_EXECFN), "");
    if (string_after(command, "/proc/") || string_after(command, "/dev/fd/"))
        command = program_invocation_name;
    if (command[0] == '/') {
        snprintf(origin.command, sizeof origin.command, "%s", command);
    } else if (strchr(command, '/') && getcwd(origin.command, sizeof origin.command)) {
        size_t length = strlen(origin.command);
        snprintf(origin.command + length, sizeof origin.command - length, "/%s", command);
    }
}

bool program_was_replaced(void) {
    char now[PATH_MAX];
    read_own_path(now);
    return origin.is_known && (!string_equal(now, origin.file) || strstr(now, DELETED_SUFFIX));
}

static bool find_in(const char *program, const char *folder, const char *name, int mode,
                    char path[static PATH_MAX]) {
    const char *slash = strrchr(program, '/');
    return slash &&
           snprintf(path, PATH_MAX, "%.*s/%s/%s", (int)(slash - program), program, folder, name) <
               PATH_MAX &&
           access(path, mode) == 0;
}

static bool find_beside(const char *program, const char *name, char path[static PATH_MAX]) {
    return find_in(program, ".", name, X_OK, path) ||
           find_in(program, HELPER_FOLDER_FROM_BIN, name, X_OK, path);
}

/* An upgrade puts new programs where the old ones were, or points a symbolic link at them and may
 * remove the old folder. Where the running program's file has gone is never searched: pip moves it
 * to the temporary folder, in which any user could then put a program. */
int program_find(const char *name, char path[static PATH_MAX], Error *error) {
    program_remember_location();
    if (!strstr(origin.file, DELETED_SUFFIX) && find_beside(origin.file, name, path))
        return 0;
    char resolved[PATH_MAX];
    if (realpath(origin.command, resolved) && find_beside(resolved, name, path))
        return 0;
    if (origin.file[0] == '\0')
        return error_set(error, ERROR_SYSTEM, "Mount /proc.",
                         "cannot find %s, because /proc/self/exe is not readable", name);
    int length = (int)(basename(origin.file) - origin.file) - 1;
    return error_set(error, ERROR_SYSTEM,
                     program_was_replaced()
                         ? "Restart gdrd, since its files were moved or removed while it ran."
                         : "Install all of gdrd's programs together.",
                     "cannot find the program %s in %.*s or %.*s/%s", name, length, origin.file,
                     length, origin.file, HELPER_FOLDER_FROM_BIN);
}

int program_find_library(const char *build_folder, const char *name, char path[static PATH_MAX],
                         Error *error) {
    /* A wheel has its libraries with the helpers, even if its programs are those of a tarball. */
    const char *const folders[] = {build_folder, ".", HELPER_FOLDER_FROM_BIN,
                                   LIBRARY_FOLDER_FROM_BIN};
    program_remember_location();
    const char *program = origin.file[0] != '\0' ? origin.file : origin.command;
    char found[PATH_MAX];
    FOR_EACH_ELEMENT (folder, folders)
        if (!strstr(program, DELETED_SUFFIX) && find_in(program, *folder, name, R_OK, found) &&
            realpath(found, path))
            return 0;
    return error_set(error, ERROR_SYSTEM,
                     "Install or mount gdrd's libraries together with gdrctl; docs/containers.md "
                     "shows how.",
                     "cannot find %s beside %s, nor in %s or %s from there", name, program,
                     LIBRARY_FOLDER_FROM_BIN, HELPER_FOLDER_FROM_BIN);
}

const char *program_command_path(void) {
    program_remember_location();
    return origin.command[0] != '\0' ? origin.command : origin.file;
}

int program_become(const char *const *arguments, Error *error) {
    char path[PATH_MAX];
    int r = program_find(arguments[0], path, error);
    if (r < 0)
        return r;
    execv(path, (char *const *)arguments);
    return error_set_errno(error, errno, "start %s", path);
}

static int add_file_actions(posix_spawn_file_actions_t *actions, int socket, int error_fd) {
    const int sources[] = {
        [STDIN_FILENO] = socket, [STDOUT_FILENO] = socket, [STDERR_FILENO] = error_fd};
    for (int target = 0; target < (int)ARRAY_LENGTH(sources); target++) {
        if (sources[target] < 0)
            continue;
        int r = -posix_spawn_file_actions_adddup2(actions, sources[target], target);
        if (r < 0)
            return r;
    }
    return 0;
}

static int spawn_on_socket(const char *path, const ProgramSetup *setup, int socket, pid_t *ret) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int r = add_file_actions(&actions, socket, setup->error_fd);
    if (r < 0) {
        posix_spawn_file_actions_destroy(&actions);
        return r;
    }
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    r = -posix_spawn(ret, path, &actions, &attributes, (char *const *)setup->arguments,
                     (char *const *)setup->environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return r;
}

int program_start_with(const ProgramSetup *setup, pid_t *ret_pid, int *ret_socket, Error *error) {
    const char *name = setup->arguments[0];
    char path[PATH_MAX];
    int r = program_find(name, path, error);
    if (r < 0)
        return r;

    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_set_errno(error, errno, "make a socket pair for %s", name);
    AUTO_CLOSE int ours = pair[0];
    AUTO_CLOSE int theirs = pair[1];
    if (fcntl(ours, F_SETFL, O_NONBLOCK) < 0)
        return error_set_errno(error, errno, "set up the socket for %s", name);
    r = spawn_on_socket(path, setup, theirs, ret_pid);
    if (r < 0)
        return error_set_errno(error, r, "start %s", path);
    *ret_socket = fd_move(&ours);
    return 0;
}

int program_start(const char *const *arguments, pid_t *ret_pid, int *ret_socket, Error *error) {
    ProgramSetup setup = {
        .arguments = arguments, .environment = (const char *const *)environ, .error_fd = -1};
    return program_start_with(&setup, ret_pid, ret_socket, error);
}

int program_take_socket(void) {
    int type;
    socklen_t size = sizeof type;
    if (getsockopt(STDIN_FILENO, SOL_SOCKET, SO_TYPE, &type, &size) < 0)
        return negative_errno();
    AUTO_CLOSE int socket = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3);
    AUTO_CLOSE int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (socket < 0 || nothing < 0 || dup2(nothing, STDIN_FILENO) < 0 ||
        dup2(nothing, STDOUT_FILENO) < 0)
        return negative_errno();
    return fd_move(&socket);
}

void program_await_children(void) {
    uint64_t deadline = now_ms() + 1000;
    for (;;) {
        pid_t ended = waitpid(-1, NULL, WNOHANG);
        if (ended < 0 || now_ms() >= deadline)
            return;
        if (ended == 0)
            usleep(500);
    }
}
