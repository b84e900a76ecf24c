#include "client/gdrctl/verify/share_trial.h"

#include <sched.h>
#include <sys/mount.h>
#include <sys/statvfs.h>

#include "client/gdrctl/library_session.h"
#include "client/gdrctl/verify/trial.h"
#include "proto/formats/gdrctl.h"

#define EXPORT_NAME "verify"

/* Makes a device node fail to open in this process, much as a container's device cgroup does, by
 * mounting it on itself with "nodev". An ordinary user needs a user namespace for that. In one, a
 * remount must repeat the restrictions that the mount already has. */
static int deny_device(const char *path) {
    struct statvfs state;
    if (statvfs(path, &state) < 0)
        return negative_errno();
    if (unshare(CLONE_NEWNS) < 0 && unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0)
        return negative_errno();
    unsigned long restrictions = state.f_flag & (ST_RDONLY | ST_NOSUID | ST_NOEXEC);
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount(path, path, NULL, MS_BIND, NULL) < 0 ||
        mount(NULL, path, NULL, MS_REMOUNT | MS_BIND | MS_NODEV | restrictions, NULL) < 0)
        return negative_errno();
    return 0;
}

/* Does one side's work. It writes the outcome itself, unless it returns an error. */
typedef int SideWork(LibrarySession *session, const ShareSide *side, Writer *outcome, Error *error);

static void run_confined(SideWork *work, const ShareSide *side, Writer *outcome) {
    if (side->denied_device && deny_device(side->denied_device) < 0) {
        trial_write_problem(
            outcome, VALUE_TRIAL_RESULT_UNTRIED,
            "this process may make no mount namespace, in which to close the other GPU's node",
            "Run it as root on the host.");
        return;
    }
    setenv("CUDA_VISIBLE_DEVICES", side->gpu, true);
    /* The session is never closed, so that the publisher holds its buffer until it is killed. */
    LibrarySession session = {0};
    Error error;
    if (library_session_open(&session, side->socket, side->key, 0, &error) < 0 ||
        work(&session, side, outcome, &error) < 0)
        trial_write_error(outcome, &error);
}

static int publish(LibrarySession *session, const ShareSide *side, Writer *outcome, Error *error) {
    (void)side;
    static uint8_t bytes[TRIAL_BYTES];
    trial_fill_pattern(bytes);
    gdrclient_options_set_fabric(session->options, GDRCLIENT_FABRIC_PREFER);
    if (gdrclient_alloc(session->client, 0, sizeof bytes, session->options, &session->buffer,
                        &session->error) < 0 ||
        gdrclient_buffer_write(session->buffer, 0, bytes, sizeof bytes, &session->error) < 0 ||
        gdrclient_publish(session->client, session->buffer, EXPORT_NAME, NULL, &session->error) < 0)
        return library_session_fail(session, error);
    writer_string(outcome, FIELD_RESULT, VALUE_TRIAL_RESULT_PASSED);
    writer_string(outcome, FIELD_NOTE, gdrclient_buffer_note(session->buffer));
    return 0;
}

static const char *copy_path_name(gdrclient_copy_path path) {
    static const char *const names[] = {
        [GDRCLIENT_COPY_NONE] = NULL,
        [GDRCLIENT_COPY_DEVICE] = VALUE_COPY_PATH_DEVICE,
        [GDRCLIENT_COPY_PEER] = VALUE_COPY_PATH_PEER,
        [GDRCLIENT_COPY_HOST] = VALUE_COPY_PATH_HOST,
        [GDRCLIENT_COPY_LOCAL] = VALUE_COPY_PATH_LOCAL,
    };
    assert(path < ARRAY_LENGTH(names));
    return names[path];
}

static int import(LibrarySession *session, const ShareSide *side, Writer *outcome, Error *error) {
    static uint8_t expected[TRIAL_BYTES];
    static uint8_t found[TRIAL_BYTES];
    trial_fill_pattern(expected);
    gdrclient_options_set_route(session->options, side->route);
    if (gdrclient_import(session->client, EXPORT_NAME, 0, session->options, &session->buffer,
                         &session->error) < 0 ||
        gdrclient_buffer_read(session->buffer, 0, found, sizeof found, &session->error) < 0)
        return library_session_fail(session, error);
    if (memcmp(found, expected, sizeof found) != 0)
        return error_set(
            error, ERROR_DRIVER_FAILED,
            "Do not use these GPUs together; check ACS and the IOMMU on the path between them.",
            "the import succeeded, but its bytes are wrong");
    writer_string(outcome, FIELD_RESULT, VALUE_TRIAL_RESULT_PASSED);
    writer_string(outcome, FIELD_PATH, copy_path_name(gdrclient_buffer_copy_path(session->buffer)));
    return 0;
}

void share_trial_publish(const void *side, Writer *outcome) {
    run_confined(publish, side, outcome);
}

void share_trial_import(const void *side, Writer *outcome) {
    run_confined(import, side, outcome);
}
