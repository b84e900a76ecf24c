#include "client/core/environment.h"

#include <ctype.h>
#include <limits.h>
#include <pwd.h>
#include <sys/stat.h>

#include "common/io.h"
#include "proto/io.gdrd.node.h"
#include "proto/types/library_variables.h"

#define FILE_BYTES_MAX MIB
#define VALUE_BYTES_MAX 1024
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static const char *const library_variables[] = {LIBRARY_VARIABLES};

/* What the files have given so far, in the order of `names`. */
typedef struct {
    const char *const *names;
    size_t count;
    Text values[ARRAY_LENGTH(library_variables)];
    Text files[ARRAY_LENGTH(library_variables)];
    const char *root;
} FileSettings;

typedef enum {
    FIRST_LINE_WINS,
    LAST_LINE_WINS,
} Precedence;

static void file_settings_release(FileSettings *settings) {
    for (size_t i = 0; i < settings->count; i++) {
        text_release(&settings->values[i]);
        text_release(&settings->files[i]);
    }
}

static char *trim(char *text) {
    size_t length = strlen(text);
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        text[--length] = '\0';
    return text + strspn(text, " \t");
}

static void read_line(FileSettings *settings, char *line, const char *path, Precedence precedence) {
    const char *name = trim(strsep(&line, "="));
    if (!line)
        return;
    for (char *at = line; *at; at++)
        if (isblank((unsigned char)at[0]) && (at[1] == '#' || at[1] == ';')) {
            *at = '\0';
            break;
        }
    for (size_t i = 0; i < settings->count; i++) {
        if (!string_equal(settings->names[i], name) ||
            (precedence == FIRST_LINE_WINS && settings->files[i].length > 0))
            continue;
        text_truncate(&settings->values[i], 0);
        text_printf(&settings->values[i], "%.*s", VALUE_BYTES_MAX, trim(line));
        text_truncate(&settings->files[i], 0);
        text_append(&settings->files[i], path);
    }
}

/* Reads the file `name` in `folder`, or at the path `name` if `folder` is "". A file that cannot be
 * read is none to the library either. */
static void read_file(FileSettings *settings, const char *folder, const char *name,
                      Precedence precedence) {
    if (!folder || !name)
        return;
    AUTO_TEXT path = {0};
    AUTO_TEXT content = {0};
    struct stat status;
    text_printf(&path, "%s%s%s", folder, folder[0] ? "/" : "", name);
    /* Reading a pipe would wait, or take its content from the library. */
    if (stat(text_string(&path), &status) < 0 || !S_ISREG(status.st_mode))
        return;
    file_read_all(text_string(&path), FILE_BYTES_MAX, &content);
    char *rest = content.data;
    if (string_after(rest, BYTE_ORDER_MARK))
        rest += strlen(BYTE_ORDER_MARK);
    for (char *line; (line = strsep(&rest, "\n"));)
        read_line(settings, line, text_string(&path), precedence);
}

/* A link in a snapshot must not lead to this host's own files. */
static void read_system_file(FileSettings *settings, const char *path, Precedence precedence) {
    if (!settings->root) {
        read_file(settings, "", path, precedence);
        return;
    }
    char root[PATH_MAX];
    char resolved[PATH_MAX];
    AUTO_TEXT joined = {0};
    text_printf(&joined, "%s%s", settings->root, path);
    if (realpath(settings->root, root) && realpath(text_string(&joined), resolved) &&
        (string_equal(root, "/") || string_after(string_after(resolved, root), "/")))
        read_file(settings, "", resolved, precedence);
}

/* A library that is installed under a prefix of its own, as by HPC-X or conda, has its file there.
 * `name` is the file's path from the folder of `soname`. */
static void read_file_beside(FileSettings *settings, const char *soname, const char *name) {
    AUTO_TEXT folders = {0};
    text_append(&folders, string_or(getenv("LD_LIBRARY_PATH"), ""));
    if (getenv("CONDA_PREFIX"))
        text_printf(&folders, ":%s/lib", getenv("CONDA_PREFIX"));
    char *rest = folders.data;
    for (const char *folder; (folder = strsep(&rest, ":"));) {
        AUTO_TEXT library = {0};
        text_printf(&library, "%s/%s", folder, soname);
        if (folder[0] && access(text_string(&library), F_OK) == 0) {
            read_file(settings, folder, name, LAST_LINE_WINS);
            return;
        }
    }
}

/* NCCL takes the home folder from the user's account, whatever HOME says. */
static void read_nccl_file_of_account(FileSettings *settings) {
    char strings[4 * KIB];
    struct passwd account;
    struct passwd *found = NULL;
    if (getpwuid_r(getuid(), &account, strings, sizeof strings, &found) == 0 && found)
        read_file(settings, found->pw_dir, ".nccl.conf", FIRST_LINE_WINS);
}

static void read_nccl_files(FileSettings *settings) {
    const char *named_file = string_or(getenv("NCCL_CONF_FILE"), "");
    if (named_file[0]) {
        read_file(settings, "", named_file, FIRST_LINE_WINS);
    } else {
        read_nccl_file_of_account(settings);
        read_file(settings, getenv("HOME"), ".nccl.conf", FIRST_LINE_WINS);
    }
    read_system_file(settings, "/etc/nccl.conf", FIRST_LINE_WINS);
}

static void read_files(FileSettings *settings) {
    const char *home = getenv("HOME");
    read_system_file(settings, "/etc/ucx/ucx.conf", LAST_LINE_WINS);
    read_file_beside(settings, "libucs.so.0", "../etc/ucx.conf");
    read_file_beside(settings, "libucs.so.0", "../etc/ucx/ucx.conf");
    read_file(settings, home, "ucx.conf", LAST_LINE_WINS);
    read_file(settings, getenv("UCX_CONFIG_DIR"), "ucx.conf", LAST_LINE_WINS);
    read_file(settings, ".", "ucx.conf", LAST_LINE_WINS);

    read_system_file(settings, "/etc/nvshmem.conf", LAST_LINE_WINS);
    read_file(settings, home, ".nvshmem.conf", LAST_LINE_WINS);
    read_file(settings, "", getenv("NVSHMEM_CONF_FILE"), LAST_LINE_WINS);

    read_system_file(settings, "/etc/libfabric.conf", LAST_LINE_WINS);
    read_file_beside(settings, "libfabric.so.1", "../etc/libfabric.conf");

    read_nccl_files(settings);
}

void environment_find_nccl(const char *name, Text *value, Text *file) {
    if (getenv(name)) {
        text_append(value, getenv(name));
        return;
    }
    FileSettings settings = {.names = &name, .count = 1};
    read_nccl_files(&settings);
    *value = settings.values[0];
    *file = settings.files[0];
}

void environment_write_fields(Writer *writer, const char *root) {
    const char *const *names = library_variables;
    AUTO(file_settings_release)
    FileSettings settings = {
        .names = names, .count = ARRAY_LENGTH(library_variables), .root = root};
    read_files(&settings);
    for (size_t i = 0; i < settings.count; i++) {
        const char *value = getenv(names[i]);
        /* Only NVSHMEM lets its files override the environment. */
        if (settings.files[i].length > 0 && (!value || string_after(names[i], "NVSHMEM_"))) {
            AUTO_TEXT key = {0};
            text_printf(&key, "%s" VARIABLE_FILE_SUFFIX, names[i]);
            writer_string(writer, map_key(text_string(&key)), text_string(&settings.files[i]));
            value = text_string(&settings.values[i]);
        }
        if (value)
            writer_string(writer, map_key(names[i]), value);
    }
}

void environment_write(Writer *writer, const char *root) {
    writer_begin_object(writer, FIELD_ENVIRONMENT);
    environment_write_fields(writer, root);
    writer_end_object(writer);
}
