#include "client/gdrctl/verify/preload_trial.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/socket.h>

#include "client/core/devices.h"
#include "client/gdrctl/share_settings.h"
#include "client/gdrctl/verify/trial_buffer.h"
#include "common/io.h"
#include "proto/formats/gdrctl.h"

#define PROGRAM_NAME "libc10_cuda-in-gdrctl-verify"
#define ROLE_EXPORTER "export"
#define ROLE_IMPORTER "import"

#define NAMESPACES (CLONE_NEWPID | CLONE_NEWNS)
#define NO_NAMESPACES "this process may not give the two sides a PID namespace and a /dev/shm each"
#define RUN_AS_ROOT "Run it as root on the host."

enum {
    ARGUMENT_ROLE = 1,
    ARGUMENT_MECHANISM,
    ARGUMENT_PEER_FD,
    ARGUMENT_RESULT_FD,
    ARGUMENT_COUNT,
};

typedef struct {
    const PreloadTrial *trial;
    const IpcMechanism *mechanism;
    const ShareSettings *settings;
    const char *role;
    int peer;
    bool has_user_namespace;
    uid_t uid; /* These two are from outside that namespace. */
    gid_t gid;
} Launch;

static int write_file(const char *path, const char *text) {
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd < 0 ? negative_errno() : fd_write_all(fd, text, strlen(text));
}

static int map_id_to_itself(const char *path, unsigned id) {
    char line[32];
    snprintf(line, sizeof line, "%u %u 1", id, id);
    return write_file(path, line);
}

static bool isolate(const Launch *launch) {
    if (launch->has_user_namespace && (map_id_to_itself("/proc/self/uid_map", launch->uid) < 0 ||
                                       write_file("/proc/self/setgroups", "deny") < 0 ||
                                       map_id_to_itself("/proc/self/gid_map", launch->gid) < 0))
        return false;
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("shm", "/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, NULL) < 0)
        return false;
    /* The kernel refuses this where parts of /proc are masked. /proc/self works all the same. */
    (void)mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL);
    return true;
}

static int execute_side(const Launch *launch, Error *error) {
    int r = share_settings_apply(launch->settings, error);
    if (r < 0)
        return r;
    const PreloadTrial *trial = launch->trial;
    setenv("CUDA_VISIBLE_DEVICES", trial->gpu, true);
    setenv("GDRD_KEY", trial->key, true);
    unsetenv("GDRD_KEY_FILE");
    if (trial->socket)
        setenv("GDRD_SOCKET", trial->socket, true);

    char peer[16];
    char result[16];
    snprintf(peer, sizeof peer, "%d", launch->peer);
    snprintf(result, sizeof result, "%d", child_task_keep_pipe());
    if (fcntl(launch->peer, F_SETFD, 0) == 0)
        execl("/proc/self/exe", PROGRAM_NAME, launch->role, launch->mechanism->name, peer, result,
              (char *)NULL);
    return error_set_errno(error, errno, "start gdrctl again");
}

static void launch_side(const void *launch, Writer *outcome) {
    Error error;
    if (!isolate(launch))
        trial_write_problem(outcome, VALUE_TRIAL_RESULT_UNTRIED, NO_NAMESPACES, RUN_AS_ROOT);
    else if (execute_side(launch, &error) < 0)
        trial_write_problem(outcome, VALUE_TRIAL_RESULT_UNTRIED, error.message, error.remedy);
}

/* The caller ends `*child`. An ordinary user gets the other namespaces only with one for users. */
static json_object *start_side(Launch launch, const char *role, int peer, pid_t *child) {
    launch.role = role;
    launch.peer = peer;
    unsigned timeout_s = launch.trial->timeout_s;
    json_object *outcome = NULL;
    int r = child_task_start_in(NAMESPACES, launch_side, &launch, timeout_s, child, &outcome);
    launch.has_user_namespace = *child < 0;
    if (launch.has_user_namespace)
        r = child_task_start_in(NAMESPACES | CLONE_NEWUSER, launch_side, &launch, timeout_s, child,
                                &outcome);
    if (*child < 0)
        return trial_make_problem(VALUE_TRIAL_RESULT_UNTRIED, NO_NAMESPACES, RUN_AS_ROOT);
    return r < 0 ? trial_make_crash() : outcome;
}

json_object *preload_trial_run(const PreloadTrial *trial, const IpcMechanism *mechanism) {
    AUTO_ARENA arena = {0};
    ShareSettings settings = {.arena = &arena};
    Error error;
    int ends[2] = {-1, -1};
    int r = share_settings_add_preload(&settings, &error);
    if (r == 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        r = error_set_errno(&error, errno, "make a socket pair");
    if (r < 0)
        return trial_make_problem(VALUE_TRIAL_RESULT_UNTRIED, error.message, error.remedy);
    AUTO_CLOSE int exporters_end = ends[0];
    AUTO_CLOSE int importers_end = ends[1];

    Launch launch = {trial, mechanism, &settings, .uid = geteuid(), .gid = getegid()};
    AUTO(child_task_end) pid_t exporter = 0;
    AUTO_JSON *exported = start_side(launch, ROLE_EXPORTER, exporters_end, &exporter);
    if (!field_is(exported, FIELD_RESULT, VALUE_TRIAL_RESULT_PASSED))
        return MOVE(exported);
    AUTO(child_task_end) pid_t importer = 0;
    json_object *imported = start_side(launch, ROLE_IMPORTER, importers_end, &importer);
    /* If the importer has failed, this lets the exporter's event complete before it is ended. */
    shutdown(importers_end, SHUT_WR);
    return imported;
}

static int open_gpu(IpcSide *side, Error *error) {
    int r = cuda_get(&side->cuda, error);
    if (r < 0)
        return r;
    r = device_open(side->cuda, 0, &side->device, error);
    return r < 0 ? r : trial_enter_primary_context(side->cuda, side->device, error);
}

static IpcStep *find_step(char *const *arguments) {
    bool is_exporter = string_equal(arguments[ARGUMENT_ROLE], ROLE_EXPORTER);
    FOR_EACH_ELEMENT (mechanism, ipc_mechanisms)
        if (string_equal(mechanism->name, arguments[ARGUMENT_MECHANISM]))
            return is_exporter ? mechanism->export_step : mechanism->import_step;
    return NULL;
}

static int fd_in(const char *argument) {
    return (int)strtol(argument, NULL, 10);
}

/* CUDA may not start at all in such isolation, as under MPS. That says nothing of the preload. */
static void serve(const void *context, Writer *outcome) {
    char *const *arguments = context;
    /* A step may leave work on a stream, which uses this after the step has returned. */
    static IpcSide side;
    side.peer = fd_in(arguments[ARGUMENT_PEER_FD]);
    Error error;
    if (open_gpu(&side, &error) < 0)
        trial_write_problem(outcome, VALUE_TRIAL_RESULT_UNTRIED, error.message, error.remedy);
    else if (find_step(arguments)(&side, &error) < 0)
        trial_write_error(outcome, &error);
    else
        writer_string(outcome, FIELD_RESULT, VALUE_TRIAL_RESULT_PASSED);
}

void preload_trial_serve_if_asked(int argc, char **argv) {
    if (argc == ARGUMENT_COUNT && string_equal(argv[0], PROGRAM_NAME) && find_step(argv))
        child_task_resume(serve, argv, fd_in(argv[ARGUMENT_RESULT_FD]));
}
