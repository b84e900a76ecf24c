/* gdrd-fleet replays the snapshots that its arguments name, and compares them for `gdrctl fleet`.
 * It sends a FleetProgress of gdrctl.varlink after each snapshot, and at last a Fleet.
 *
 * A private gdrd for each snapshot would give the same answers, but most of its time would go into
 * starting programs and passing files between them. Here one thread for each CPU reads a snapshot,
 * judges it, keeps its profile and releases the rest, so memory grows only with the profiles. */
#include <sched.h>
#include <stdatomic.h>

#include "common/program/log.h"
#include "common/program/program.h"
#include "common/thread.h"
#include "daemon/collect/collect.h"
#include "daemon/node/compare/fleet.h"
#include "daemon/node/doctor/doctor.h"
#include "proto/formats/gdrctl.h"
#include "proto/varlink/stream.h"

/* Each thread can hold a whole archive, so their number bounds the memory too. */
#define THREADS_MAX 8

typedef struct {
    FleetNode node;
    const char *message; /* why the snapshot could not be read, or NULL */
    const char *remedy;
} Input;

typedef struct {
    Input *inputs;
    size_t count;
    atomic_size_t next;
    pthread_mutex_t lock; /* for the members below */
    ProfilePool pool;
    Stream stream;
    size_t done;
} Work;

static void send_or_exit(Work *work, const Writer *message) {
    memory_require(!message->text.failed);
    /* If gdrctl has gone, nobody wants the rest. */
    if (stream_send(&work->stream, message, NULL) < 0)
        _exit(2);
}

static int replay(Work *work, FleetNode *fleet_node, Error *error) {
    AUTO(file_reader_close) FileReader reader;
    int r = file_reader_open(&reader, fleet_node->snapshot, error);
    if (r < 0)
        return r;
    collect_host_files(&reader);
    r = collect_check_is_snapshot(&reader, fleet_node->snapshot, error);
    if (r < 0)
        return r;
    collect_saved_files(&reader);
    collect_gpu_driver_files(&reader);

    AUTO(node_facts_release) NodeFacts node;
    node_facts_read(&node, &reader.snapshot);
    AUTO(assignment_release) Assignment assignment;
    assignment_make(&assignment, &node);
    AUTO(diagnosis_release) Diagnosis diagnosis;
    diagnosis_make(&diagnosis, &node, &assignment);

    pthread_mutex_lock(&work->lock);
    fleet_node->profile = profile_make(&work->pool, &diagnosis);
    pthread_mutex_unlock(&work->lock);
    return 0;
}

static void finish_input(Work *work, Input *input, const Error *failure) {
    pthread_mutex_lock(&work->lock);
    if (failure) {
        input->message = arena_string(&work->pool.arena, failure->message);
        input->remedy = arena_string(&work->pool.arena, failure->remedy);
    }
    AUTO_WRITER progress = {0};
    writer_begin_object(&progress, NO_KEY);
    writer_uint(&progress, FIELD_DONE, ++work->done);
    writer_end_object(&progress);
    send_or_exit(work, &progress);
    pthread_mutex_unlock(&work->lock);
}

static void *replay_remaining(void *context) {
    Work *work = context;
    for (size_t index; (index = work->next++) < work->count;) {
        Error error;
        int r = replay(work, &work->inputs[index].node, &error);
        finish_input(work, &work->inputs[index], r < 0 ? &error : NULL);
    }
    return NULL;
}

/* A thread that cannot be started only makes this slower. */
static void replay_all(Work *work) {
    cpu_set_t cpus;
    size_t cpu_count =
        sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? (size_t)CPU_COUNT(&cpus) : THREADS_MAX;
    size_t wanted = u64_min(u64_min(cpu_count, work->count), THREADS_MAX);
    pthread_t others[THREADS_MAX];
    size_t started = 0;
    while (started + 1 < wanted &&
           thread_start(&others[started], NULL, replay_remaining, work) == 0)
        started++;
    replay_remaining(work);
    FOR_EACH (thread, others, started)
        pthread_join(*thread, NULL);
}

static void send_result(Work *work) {
    FleetNode *nodes = ARENA_NEW(&work->pool.arena, FleetNode, work->count);
    size_t node_count = 0;
    FOR_EACH (input, work->inputs, work->count)
        if (!input->message)
            nodes[node_count++] = input->node;

    AUTO_WRITER result = {0};
    writer_begin_object(&result, NO_KEY);
    fleet_compare(nodes, node_count, &result);
    writer_begin_array(&result, FIELD_UNREADABLE);
    FOR_EACH (input, work->inputs, work->count) {
        if (!input->message)
            continue;
        writer_begin_object(&result, NO_KEY);
        writer_string(&result, FIELD_SNAPSHOT, input->node.snapshot);
        writer_string(&result, FIELD_MESSAGE, input->message);
        writer_string(&result, FIELD_REMEDY, input->remedy);
        writer_end_object(&result);
    }
    writer_end_array(&result);
    writer_end_object(&result);
    send_or_exit(work, &result);
}

int main(int argc, char **argv) {
    int socket = program_take_socket();
    if (socket < 0) {
        log_line(LOG_LEVEL_ERROR, "gdrctl runs this helper by itself; try 'gdrctl fleet'");
        return 2;
    }
    Work work = {.count = (size_t)argc - 1, .lock = PTHREAD_MUTEX_INITIALIZER};
    stream_init(&work.stream, socket, REQUEST_BYTES_MAX, NULL);
    work.inputs = ARENA_NEW(&work.pool.arena, Input, work.count);
    for (size_t i = 0; i < work.count; i++)
        work.inputs[i].node.snapshot = argv[i + 1];

    replay_all(&work);
    send_result(&work);
    stream_close(&work.stream);
    profile_pool_release(&work.pool);
    return 0;
}
