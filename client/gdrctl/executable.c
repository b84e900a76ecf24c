#include "client/gdrctl/executable.h"

#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include "common/program/log.h"

#define EXIT_CANNOT_EXECUTE 126
#define EXIT_NOT_FOUND 127

/* These are execvp()'s path where PATH is unset, and the kernel's limits on scripts. */
#define DEFAULT_PATH "/bin:/usr/bin"
#define SCRIPT_LINE_BYTES_MAX 256
#define SCRIPT_DEPTH_MAX 5

int executable_become(char *const *command) {
    execvp(command[0], command);
    int status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
    Error error;
    error_format_errno(&error, errno, "run %s", command[0]);
    log_error(&error);
    return status;
}

static bool is_executable_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

static const char *find_on_path(Arena *arena, const char *command) {
    if (strchr(command, '/'))
        return command;
    char *rest = arena_string(arena, string_or(getenv("PATH"), DEFAULT_PATH));
    for (const char *folder; (folder = strsep(&rest, ":"));) {
        const char *path = arena_printf(arena, "%s/%s", folder[0] ? folder : ".", command);
        if (is_executable_file(path))
            return path;
    }
    return NULL;
}

/* Returns the program that a script's first line names, or NULL if the file is no script. */
static const char *read_script_interpreter(Arena *arena, const char *path) {
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    char line[SCRIPT_LINE_BYTES_MAX + 1] = {0};
    if (fd < 0 || read(fd, line, SCRIPT_LINE_BYTES_MAX) < 0)
        return NULL;
    const char *start = string_after(line, "#!");
    if (!start)
        return NULL;
    start += strspn(start, " \t");
    return arena_copy(arena, start, strcspn(start, " \t\n"));
}

/* Returns the file that the kernel will load for the command, or NULL if there is none. */
static const char *find_binary(Arena *arena, const char *command) {
    const char *path = find_on_path(arena, command);
    for (int depth = 0; depth <= SCRIPT_DEPTH_MAX && path && is_executable_file(path); depth++) {
        const char *interpreter = read_script_interpreter(arena, path);
        if (!interpreter)
            return path;
        path = interpreter;
    }
    return NULL;
}

static bool gains_privilege(const char *path) {
    struct stat status;
    struct statvfs mount;
    if (stat(path, &status) < 0 || statvfs(path, &mount) < 0 || mount.f_flag & ST_NOSUID)
        return false;
    /* File capabilities make the loader wary even where no_new_privs withholds them. */
    if (getuid() != 0 && getxattr(path, "security.capability", NULL, 0) > 0)
        return true;
    if (prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1)
        return false;
    return (status.st_mode & S_ISUID && status.st_uid != getuid()) ||
           (status.st_mode & S_ISGID && status.st_mode & S_IXGRP && status.st_gid != getgid());
}

/* Returns the dynamic loader that a program names, "" if it names none, or NULL if the file is no
 * 64-bit ELF program or cannot be read. */
static const char *read_loader(Arena *arena, const char *path) {
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    Elf64_Ehdr header;
    if (fd < 0 || read(fd, &header, sizeof header) != sizeof header ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64)
        return NULL;
    for (size_t i = 0; i < header.e_phnum; i++) {
        Elf64_Phdr segment;
        off_t at = (off_t)(header.e_phoff + i * header.e_phentsize);
        if (pread(fd, &segment, sizeof segment, at) != sizeof segment)
            return NULL;
        if (segment.p_type != PT_INTERP)
            continue;
        char loader[PATH_MAX] = {0};
        if (pread(fd, loader, sizeof loader - 1, (off_t)segment.p_offset) <= 0)
            return NULL;
        return arena_string(arena, loader);
    }
    return "";
}

/* A loader that is run as a program names none either, and does load preloads. */
static bool is_glibc_loader(const char *path) {
    const char *name = basename(path);
    return string_after(name, "ld-linux") || string_equal(name, "ld.so");
}

const char *executable_find_preload_obstacle(Arena *arena, const char *command) {
    const char *path = find_binary(arena, command);
    if (!path)
        return NULL;
    if (gains_privilege(path))
        return arena_printf(arena,
                            "%s is setuid or setgid or has file capabilities, so the loader drops "
                            "the preload for it and for all that it starts. Run 'gdrctl share' "
                            "after the change of privilege.",
                            path);
    const char *loader = read_loader(arena, path);
    if (string_equal(loader, "") && !is_glibc_loader(path))
        return arena_printf(arena,
                            "%s is linked statically, so the preload cannot act in it. It does act "
                            "in the dynamically linked programs that this one starts.",
                            path);
    if (loader && strstr(loader, "ld-musl"))
        return arena_printf(
            arena, "%s is built for musl, and the preload needs glibc. Use a build for glibc.",
            path);
    return NULL;
}
