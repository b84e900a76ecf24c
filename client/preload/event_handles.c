#include "client/preload/event_handles.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/queue.h>

#include "client/preload/fetch.h"
#include "client/preload/guest.h"
#include "client/preload/next.h"
#include "client/preload/offers.h"

#define PID_WORD 0
#define SERIAL_DIGITS_MAX 16

typedef struct {
    uint32_t uid;
    uint32_t process; /* a pid or a token */
    char serial[SERIAL_DIGITS_MAX + 1];
} EventFileName;

typedef struct OwnFile {
    LIST_ENTRY(OwnFile) link;
    EventFileName name; /* with the token */
    bool is_offered;
} OwnFile;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, OwnFile) own_files;

static void forget_files(void) {
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    LIST_INIT(&own_files);
}
CALL_IN_FORKED_CHILD(forget_files)

static FileName name_in_shm(const EventFileName *name, uint32_t process) {
    FileName result;
    snprintf(result.text, sizeof result.text, EVENT_FILE_PREFIX "%x.%x.%s", name->uid, process,
             name->serial);
    return result;
}

/* It has no uid, because the importer's differs. */
static FileName name_in_gdrd(const EventFileName *name) {
    FileName result;
    snprintf(result.text, sizeof result.text, "events.%x.%s", name->process, name->serial);
    return result;
}

/* Accepts only a name that reads exactly as this file would write it. */
static bool parse_name(const char *text, EventFileName *ret) {
    char *rest = NULL;
    ret->uid = (uint32_t)strtoul(text + strlen(EVENT_FILE_PREFIX), &rest, 16);
    if (*rest != '.')
        return false;
    ret->process = (uint32_t)strtoul(rest + 1, &rest, 16);
    if (*rest != '.')
        return false;
    snprintf(ret->serial, sizeof ret->serial, "%.*s", (int)strspn(rest + 1, "0123456789abcdef"),
             rest + 1);
    return string_equal(text, name_in_shm(ret, ret->process).text) &&
           (ret->uid == getuid() || ret->uid == geteuid());
}

static OwnFile *find_own_file(const EventFileName *name) {
    OwnFile *file;
    LIST_FOREACH (file, &own_files, link)
        if (file->name.uid == name->uid && string_equal(file->name.serial, name->serial))
            break;
    return file;
}

/* Like the functions below, it returns a descriptor or a negative errno. */
static int open_as_asked(const char *name, int flags, mode_t mode) {
    int fd = next_shm_open(name, flags, mode);
    return fd >= 0 ? fd : negative_errno();
}

/* The driver replaces an earlier file of that name, and so does this. */
static void add_usual_name(const EventFileName *name) {
    char from[sizeof SHM_FOLDER + FILE_NAME_BYTES];
    char to[sizeof from];
    snprintf(from, sizeof from, SHM_FOLDER "%s", name_in_shm(name, token_get()).text);
    snprintf(to, sizeof to, SHM_FOLDER "%s", name_in_shm(name, name->process).text);
    unlink(to);
    if (link(from, to) < 0)
        guest_log("cannot link %s: %s", to, strerror(errno));
}

static int create_own_file(const EventFileName *name, int flags, mode_t mode) {
    HOLD(mutex);
    AUTO_FREE OwnFile *file = calloc(1, sizeof *file);
    if (!file)
        return open_as_asked(name_in_shm(name, name->process).text, flags, mode);
    FileName actual = name_in_shm(name, token_get());
    int fd = token_create_file(actual.text, flags, mode);
    if (fd < 0)
        return negative_errno();
    guest_log("created the driver's file of events as %s", actual.text);
    add_usual_name(name);
    if (find_own_file(name))
        return fd;
    OwnFile *added = MOVE(file);
    added->name = *name;
    added->name.process = token_get();
    LIST_INSERT_HEAD(&own_files, added, link);
    return fd;
}

static int open_exporters_file(const EventFileName *name, int flags, mode_t mode) {
    int r = open_as_asked(name_in_shm(name, name->process).text, flags, mode);
    if (r != -ENOENT && r != -EACCES)
        return r;
    FileName wanted = name_in_gdrd(name);
    FdList files = {0};
    Error error;
    if (fetch_files(&wanted, 1, FETCH_NEEDED, &files, &error) >= 0)
        return files.fds[0];
    WARN_ONCE("cannot open an event of another process: %s. %s", error.message, error.remedy);
    return r;
}

static int open_by_name(const char *text, int flags, mode_t mode) {
    INTERLUDE;
    EventFileName name;
    if (!parse_name(text, &name))
        return open_as_asked(text, flags, mode);
    if (flags & O_CREAT && name.process == (uint32_t)getpid())
        return create_own_file(&name, flags, mode);
    if (!(flags & O_CREAT) && number_is_token(name.process))
        return open_exporters_file(&name, flags, mode);
    return open_as_asked(text, flags, mode);
}

int event_file_open(const char *name, int flags, mode_t mode) {
    int r = open_by_name(name, flags, mode);
    if (r < 0)
        errno = -r;
    return r < 0 ? -1 : r;
}

static void unlink_by_token(const char *text) {
    INTERLUDE;
    HOLD(mutex);
    EventFileName name;
    if (!parse_name(text, &name) || name.process != (uint32_t)getpid())
        return;
    AUTO_FREE OwnFile *file = find_own_file(&name);
    if (!file)
        return;
    LIST_REMOVE(file, link);
    offers_remove(name_in_gdrd(&file->name).text);
    next_shm_unlink(name_in_shm(&name, token_get()).text);
}

int event_file_unlink(const char *name) {
    unlink_by_token(name);
    return next_shm_unlink(name);
}

static void offer_own_files(void) {
    OwnFile *file;
    LIST_FOREACH (file, &own_files, link) {
        if (file->is_offered)
            continue;
        FileName name = name_in_shm(&file->name, token_get());
        AUTO_CLOSE int fd = next_shm_open(name.text, O_RDWR, 0);
        file->is_offered =
            fd >= 0 && offers_add(OFFER_EVENTS, name_in_gdrd(&file->name).text, &fd) == 0;
        if (!file->is_offered)
            WARN_ONCE("other containers cannot open this process's events, because " SHM_FOLDER
                      "%s cannot be opened: %s",
                      name.text, strerror(errno));
    }
}

CudaResult event_handle_get(GetEventHandle *next, CudaIpcHandle *handle, CudaEvent *event) {
    CudaResult result = next(handle, event);
    if (result != CUDA_OK)
        return result;
    INTERLUDE;
    HOLD(mutex);
    if (LIST_EMPTY(&own_files) || !token_insert(handle, PID_WORD)) {
        WARN_ONCE("this driver's event handles or files have a layout that libgdrshare does not "
                  "know, so they pass unchanged, and work only within one container. 'gdrctl "
                  "verify --share' shows what works.");
        return CUDA_OK;
    }
    offer_own_files();
    guest_log("exported an event with the token %x", token_get());
    return CUDA_OK;
}

CudaResult event_handle_open(OpenEventHandle *next, CudaEvent **event, CudaIpcHandle handle) {
    uint32_t exporter = handle_read_word(&handle, PID_WORD);
    token_remove(&handle, PID_WORD);
    CudaResult result = next(event, handle);
    if (result == CUDA_OK)
        guest_log("opened an event handle of %x", exporter);
    else
        guest_log("the driver gave the error %d for an event handle of %x", result, exporter);
    if ((result == CUDA_MAP_FAILED || result == CUDA_INVALID_CONTEXT) && !number_is_token(exporter))
        WARN_ONCE("cannot open an event handle. " START_BOTH_SIDES);
    return result;
}
