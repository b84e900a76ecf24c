/* gdrd-relay carries NCCL's messages between ranks that cannot reach each other's GPUs.
 *
 * Each rank loads gdrd's plugin (client/nccl), which asks gdrd for a socket to the relay. Over that
 * socket it registers NCCL's buffers and links itself to other ranks (rank.h). The messages then
 * need no socket: ranks post them in shared memory (proto/types/relay_queue.h), and a thread for
 * each GPU copies them from buffer to buffer (engine.h).
 *
 * A node has one relay. gdrd starts it as "gdrd-relay PATH [UUID]...", and it gives up its
 * privilege as the other workers do. Unlike them it must outlive gdrd, since jobs depend on it. So
 * it leaves gdrd's session, listens at PATH for the next gdrd (gdrd_connection.h), and itself
 * decides to exit once it has had no rank for a few seconds.
 *
 * A relay that is stopped or stuck in the driver cannot say so. It therefore shows a pulse to its
 * ranks and to gdrd while its main thread runs and its copies finish, and they notice its absence.
 */
#include <signal.h>
#include <sys/random.h>

#include "common/clock.h"
#include "common/program/log.h"
#include "common/program/program.h"
#include "daemon/relay/gdrd_connection.h"

#define IDLE_EXIT_MS 3000

typedef struct {
    Relay relay;
    GdrdConnection gdrd;
    Error start_failure;
    struct event *idle;
    struct event *pulse;
    uint64_t pulse_count;
} Process;

static void on_idle(evutil_socket_t fd, short what, void *context) {
    (void)fd, (void)what;
    const Process *process = context;
    if (LIST_EMPTY(&process->relay.ranks))
        event_base_loopbreak(process->relay.loop);
}

static void on_changed(evutil_socket_t fd, short what, void *context) {
    (void)fd, (void)what;
    Process *process = context;
    struct timeval delay = timeval_from_ms(IDLE_EXIT_MS);
    event_add(process->idle, &delay);
    gdrd_connection_report(&process->gdrd);
}

static void on_pulse(evutil_socket_t fd, short what, void *context) {
    (void)fd, (void)what;
    Process *process = context;
    if (engines_have_stalled())
        return;
    process->pulse_count++;
    Rank *rank;
    LIST_FOREACH (rank, &process->relay.ranks, entry)
        rank_show_pulse(rank, process->pulse_count);
    gdrd_connection_report(&process->gdrd);
}

/* gdrd waits for its children when it stops, and a terminal signals its whole process group. */
static int detach(Error *error) {
    pid_t pid = fork();
    if (pid > 0)
        _exit(0);
    if (pid < 0 || setsid() < 0)
        return error_set_errno(error, errno, "detach the relay from gdrd");
    signal(SIGPIPE, SIG_IGN);
    return 0;
}

static int run(Process *process, int socket, const char *path, char **uuids, int uuid_count,
               Error *error) {
    Relay *relay = &process->relay;
    int r = detach(error);
    if (r < 0)
        return r;
    if (getrandom(relay->id, sizeof relay->id, 0) < 0)
        return error_set_errno(error, errno, "make the relay's id");
    relay->loop = event_base_new();
    if (!relay->loop)
        return error_set_errno(error, errno, "make the event loop");
    relay->changed = event_new(relay->loop, -1, 0, on_changed, process);
    process->idle = evtimer_new(relay->loop, on_idle, process);
    process->pulse = event_new(relay->loop, -1, EV_PERSIST, on_pulse, process);
    struct timeval period = timeval_from_ms(RELAY_PULSE_MS);
    if (!relay->changed || !process->idle || !process->pulse ||
        event_add(process->pulse, &period) < 0)
        return error_set_no_memory(error);
    process->gdrd.relay = relay;
    r = gdrd_connection_open(&process->gdrd, socket, path, error);
    if (r < 0)
        return r;

    /* If CUDA does not start, the relay stays, so that the ranks learn why. */
    if (gpus_start(&relay->gpus, uuids, uuid_count, &process->start_failure) < 0)
        relay->start_failure = &process->start_failure;
    event_active(relay->changed, EV_TIMEOUT, 0);
    r = event_base_dispatch(relay->loop) < 0 ? error_set_errno(error, errno, "serve ranks") : 0;
    gdrd_connection_close(&process->gdrd);
    return r;
}

int main(int argc, char **argv) {
    static Process process;
    int socket = argc >= 2 ? program_take_socket() : -EINVAL;
    if (socket < 0) {
        log_line(LOG_LEVEL_ERROR, "gdrd runs this helper by itself; try 'gdrctl status'");
        return 2;
    }
    Error error;
    if (run(&process, socket, argv[1], argv + 2, argc - 2, &error) == 0)
        return 0;
    log_error(&error);
    return 1;
}
