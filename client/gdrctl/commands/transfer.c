/* put and get move bytes between files and exports. route shows how get would reach an export, and
 * what blocks each better way. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "client/gdrctl/commands/commands.h"
#include "client/gdrctl/library_session.h"
#include "client/gdrctl/print/json_output.h"
#include "client/gdrctl/print/output.h"
#include "common/hex.h"
#include "common/io.h"
#include "common/number.h"
#include "proto/formats/gdrctl.h"
#include "proto/io.gdrd.broker.h"
#include "proto/types/export_rules.h"

#define BLOCK_BYTES (16 * MIB)
#define WAIT_MAX_S 1e9
#define ROUTE_COLUMNS 8

/* Reads --host or --device. `*device` keeps its value if neither is given. */
static int parse_device(const Invocation *invocation, int *device, Error *error) {
    const char *text = invocation->options[OPTION_DEVICE];
    bool wants_host = invocation->options[OPTION_HOST];
    uint64_t ordinal = 0;
    if (text && (wants_host || number_parse(text, 10, &ordinal) < 0 || ordinal > INT_MAX))
        return error_set_invalid(error, "device", "Give either --host, or --device and a number.",
                                 "cannot use --device '%s'", text);
    if (text)
        *device = (int)ordinal;
    else if (wants_host)
        *device = GDRCLIENT_HOST;
    return 0;
}

/* Chooses the device as parse_device() does, and connects. */
static int open_session(LibrarySession *session, const Invocation *invocation, int *device,
                        Error *error) {
    int r = parse_device(invocation, device, error);
    if (r < 0)
        return r;
    return library_session_open(session, invocation->options[OPTION_SOCKET], NULL,
                                invocation->deadline_ms, error);
}

/* Returns a Buffer of gdrctl.varlink, without its bytes. */
static json_object *describe_buffer(const char *name, const gdrclient_buffer *buffer) {
    const char *gpu = gdrclient_buffer_gpu(buffer);
    json_object *description = object_new();
    field_set_string(description, FIELD_NAME, name);
    field_set_uint(description, FIELD_SIZE, gdrclient_buffer_size(buffer));
    field_set_string(description, FIELD_KIND,
                     gpu ? VALUE_MEMORY_KIND_CUDA : VALUE_MEMORY_KIND_HOST);
    field_set_string(description, FIELD_GPU, gpu);
    field_set_string(description, FIELD_ROUTE, route_name(gdrclient_buffer_route(buffer)));
    field_set_uint(description, FIELD_GENERATION, gdrclient_buffer_generation(buffer));
    return description;
}

static void print_buffer_json(const char *name, const gdrclient_buffer *buffer) {
    AUTO_JSON *description = describe_buffer(name, buffer);
    print_json(description);
}

/* Reads `*fd` to its end, and replaces it with a memfd that holds the same bytes. */
static int spool(int *fd) {
    AUTO_CLOSE int copy = memfd_create("gdrctl-input", MFD_CLOEXEC);
    if (copy < 0)
        return negative_errno();
    AUTO_ARENA arena = {0};
    char *block = arena_alloc(&arena, BLOCK_BYTES, 1);
    for (ssize_t n; (n = fd_read_full(*fd, block, BLOCK_BYTES)) != 0;) {
        if (n < 0)
            return (int)n;
        int r = fd_write_all(copy, block, (size_t)n);
        if (r < 0)
            return r;
    }
    if (lseek(copy, 0, SEEK_SET) < 0)
        return negative_errno();
    fd_close(fd);
    *fd = fd_move(&copy);
    return 0;
}

/* The size must be known before the buffer is allocated. Pipes do not tell theirs, and neither do
 * the files of /proc and /sys, which occupy no blocks. Those are read into memory first. */
static int open_input(const char *path, int *ret, size_t *ret_size, Error *error) {
    AUTO_CLOSE int fd = -1;
    if (string_equal(path, "-"))
        fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3);
    else
        fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_set_errno(error, errno, "open %s", path);

    bool size_is_known =
        S_ISREG(status.st_mode) && status.st_blocks > 0 && lseek(fd, 0, SEEK_CUR) == 0;
    if (!size_is_known) {
        int r = spool(&fd);
        if (r < 0)
            return error_set_errno(error, r, "read %s", path);
        if (fstat(fd, &status) < 0)
            return error_set_errno(error, errno, "read %s", path);
    }
    *ret_size = (size_t)status.st_size;
    *ret = fd_move(&fd);
    return 0;
}

static int allocate_buffer(LibrarySession *session, int device, size_t size, Error *error) {
    if (gdrclient_alloc(session->client, device, size, session->options, &session->buffer,
                        &session->error) == 0)
        return 0;
    int r = library_session_fail(session, error);
    /* The library's remedy cannot know of --host. */
    if (error->code == ERROR_NO_DRIVER || error->code == ERROR_NO_SUCH_GPU)
        return error_set(
            error, error->code,
            "Use --host for host memory, or run where the GPU and its driver can be reached.",
            "cannot use GPU memory: %s", error->message);
    return r;
}

static int fail_size_changed(const char *path, Error *error) {
    return error_set(error, ERROR_SYSTEM, "Try again when nothing is writing to it.",
                     "%s changed its size while it was read", path);
}

static int fill_buffer(LibrarySession *session, int fd, const char *path, Error *error) {
    AUTO_ARENA arena = {0};
    char *block = arena_alloc(&arena, BLOCK_BYTES, 1);
    size_t size = gdrclient_buffer_size(session->buffer);
    size_t done = 0;
    for (ssize_t n; (n = fd_read_full(fd, block, BLOCK_BYTES)) != 0; done += (size_t)n) {
        if (n < 0)
            return error_set_errno(error, (int)n, "read %s", path);
        if ((size_t)n > size - done)
            return fail_size_changed(path, error);
        if (gdrclient_buffer_write(session->buffer, done, block, (size_t)n, &session->error) < 0)
            return library_session_fail(session, error);
    }
    if (done < size)
        return fail_size_changed(path, error);
    return 0;
}

/* Gives the session a new buffer that holds the file's bytes. */
static int load_file(LibrarySession *session, const char *path, int device, Error *error) {
    AUTO_CLOSE int fd = -1;
    size_t size = 0;
    int r = open_input(path, &fd, &size, error);
    if (r < 0)
        return r;
    r = allocate_buffer(session, device, size, error);
    if (r < 0)
        return r;
    return fill_buffer(session, fd, path, error);
}

int command_put(const Invocation *invocation, Error *error) {
    const char *name = invocation->operands[0];
    /* Publishing checks the name too, but only after the whole file has been read. */
    int r = export_name_check(name, error);
    if (r < 0)
        return r;
    AUTO_LIBRARY_SESSION session = {0};
    int device = 0;
    r = open_session(&session, invocation, &device, error);
    if (r < 0)
        return r;
    gdrclient_options_set_persistent(session.options, true);
    gdrclient_options_set_read_only(session.options, invocation->options[OPTION_READ_ONLY]);
    r = load_file(&session, invocation->operands[1], device, error);
    if (r < 0)
        return r;
    if (gdrclient_publish(session.client, session.buffer, name, session.options, &session.error) <
        0)
        return library_session_fail(&session, error);

    AUTO_ARENA arena = {0};
    if (invocation->options[OPTION_JSON])
        print_buffer_json(name, session.buffer);
    else
        printf("Published '%s': %s in %s\n", format_printable(&arena, name),
               format_size(&arena, gdrclient_buffer_size(session.buffer)),
               string_or(gdrclient_buffer_gpu(session.buffer), "host memory"));
    return EXIT_YES;
}

/* `text` is NULL without --wait. */
static int parse_wait(const char *text, int64_t *ret_ms, Error *error) {
    char *end = NULL;
    double seconds = text ? strtod(text, &end) : 0;
    bool is_in_range = seconds >= 0 && seconds <= WAIT_MAX_S;
    if (text && (end == text || *end != '\0' || !is_in_range))
        return error_set_invalid(error, "wait", "Give a number of seconds, such as 30 or 0.5.",
                                 "cannot wait '%s' seconds", text);
    *ret_ms = (int64_t)(seconds * 1000);
    return 0;
}

static int write_buffer(LibrarySession *session, int fd, bool as_hex, Error *error) {
    AUTO_ARENA arena = {0};
    char *block = arena_alloc(&arena, BLOCK_BYTES, 1);
    char *digits = as_hex ? arena_alloc(&arena, 2 * BLOCK_BYTES + 1, 1) : NULL;
    size_t size = gdrclient_buffer_size(session->buffer);
    for (size_t done = 0; done < size; done += BLOCK_BYTES) {
        size_t n = u64_min(size - done, BLOCK_BYTES);
        if (gdrclient_buffer_read(session->buffer, done, block, n, &session->error) < 0)
            return library_session_fail(session, error);
        if (as_hex)
            hex_encode(block, n, digits);
        int r = as_hex ? fd_write_all(fd, digits, 2 * n) : fd_write_all(fd, block, n);
        if (r < 0)
            return error_set_errno(error, r, "write the export's bytes");
    }
    return 0;
}

/* An export can be too large to hold in memory as hexadecimal, so its bytes are streamed. */
static int print_buffer_json_with_bytes(LibrarySession *session, const char *name, Error *error) {
    AUTO_JSON *description = describe_buffer(name, session->buffer);
    print_json_unclosed(description);
    printf(",\"%s\":\"", FIELD_HEX.name);
    fflush(stdout);
    int r = write_buffer(session, STDOUT_FILENO, true, error);
    /* After a failure the JSON stays unclosed, so that nobody takes part of the bytes for all. */
    puts(r < 0 ? "" : "\"}");
    return r;
}

static int save_buffer(LibrarySession *session, const char *path, Error *error) {
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOCTTY, 0666);
    if (fd < 0)
        return error_set_errno(error, errno, "write %s", path);
    return write_buffer(session, fd, false, error);
}

int command_get(const Invocation *invocation, Error *error) {
    const char *name = invocation->operands[0];
    AUTO_LIBRARY_SESSION session = {0};
    int r = parse_wait(invocation->options[OPTION_WAIT], &session.timeout_ms, error);
    if (r < 0)
        return r;
    int device = GDRCLIENT_ANYWHERE;
    r = open_session(&session, invocation, &device, error);
    if (r < 0)
        return r;
    gdrclient_options_set_allow_copy(session.options, invocation->options[OPTION_COPY]);
    if (gdrclient_import(session.client, name, device, session.options, &session.buffer,
                         &session.error) < 0)
        return library_session_fail(&session, error);

    const char *path = invocation->options[OPTION_OUTPUT];
    if (!path && invocation->options[OPTION_JSON])
        return print_buffer_json_with_bytes(&session, name, error);
    if (!path)
        return write_buffer(&session, STDOUT_FILENO, false, error);
    r = save_buffer(&session, path, error);
    if (r < 0)
        return r;
    if (invocation->options[OPTION_JSON])
        print_buffer_json(name, session.buffer);
    return EXIT_YES;
}

/* Returns a RouteChoice of gdrctl.varlink. The list ends with the route that works, if one does. */
static json_object *describe_routes(const char *name, const gdrclient_routes *routes) {
    json_object *choice = object_new();
    field_set_string(choice, FIELD_NAME, name);
    field_set_string(choice, FIELD_ROUTE, VALUE_ROUTE_NONE);
    json_object *blocked = field_add_array(choice, FIELD_BLOCKED);
    for (size_t i = 0; i < gdrclient_routes_count(routes); i++) {
        const char *route = route_name(gdrclient_routes_route(routes, i));
        if (gdrclient_routes_works(routes, i)) {
            field_set_string(choice, FIELD_ROUTE, route);
            break;
        }
        json_object *entry = array_add_object(blocked);
        field_set_string(entry, FIELD_ROUTE, route);
        field_set_string(entry, FIELD_MESSAGE, gdrclient_routes_obstacle(routes, i));
        field_set_string(entry, FIELD_REMEDY, gdrclient_routes_remedy(routes, i));
    }
    return choice;
}

static void print_routes(json_object *choice) {
    AUTO_ARENA arena = {0};
    FOR_EACH_JSON (entry, field(choice, FIELD_BLOCKED))
        print_labelled(STYLE_BAD, field_string(entry, FIELD_ROUTE), ROUTE_COLUMNS,
                       arena_printf(&arena, "blocked: %s. %s", field_string(entry, FIELD_MESSAGE),
                                    field_string(entry, FIELD_REMEDY)));
    const char *route = field_string(choice, FIELD_ROUTE);
    if (string_equal(route, VALUE_ROUTE_COPY))
        print_labelled(STYLE_GOOD, route, ROUTE_COLUMNS,
                       "works: a snapshot, for callers that allow one");
    else if (!string_equal(route, VALUE_ROUTE_NONE))
        print_labelled(STYLE_GOOD, route, ROUTE_COLUMNS, "works: a mapping, with no copy");
}

int command_route(const Invocation *invocation, Error *error) {
    const char *name = invocation->operands[0];
    AUTO_LIBRARY_SESSION session = {0};
    int device = GDRCLIENT_ANYWHERE;
    int r = open_session(&session, invocation, &device, error);
    if (r < 0)
        return r;
    gdrclient_routes *routes = NULL;
    gdrclient_options_set_allow_copy(session.options, true);
    if (gdrclient_try_routes(session.client, name, device, session.options, &routes,
                             &session.error) < 0)
        return library_session_fail(&session, error);
    AUTO_JSON *choice = describe_routes(name, routes);
    gdrclient_routes_free(routes);

    if (invocation->options[OPTION_JSON])
        print_json(choice);
    else
        print_routes(choice);
    return field_is(choice, FIELD_ROUTE, VALUE_ROUTE_NONE) ? EXIT_NO : EXIT_YES;
}
