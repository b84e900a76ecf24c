/* AddReader and AwaitNoReaders of io.gdrd.broker. broker/readers.h explains how readers are known.
 */
#include <inttypes.h>
#include <limits.h>

#include "daemon/api/deferral.h"
#include "daemon/api/session.h"
#include "daemon/loop/closer.h"

/* If the reply never arrives, these were the only copies, and their end removes the reader again.
 */
static void release_welcome(void *state) {
    const ReaderWelcome *welcome = state;
    closer_dispose(welcome->table);
    closer_dispose(welcome->socket);
}

int broker_add_reader(Call *call, Error *error) {
    uint64_t own_pid = field_uint_or(call->parameters, FIELD_OWN_PID, 0);
    if (own_pid > INT_MAX)
        return error_set_invalid(error, FIELD_OWN_PID.name, "Give what getpid() returns.",
                                 "%" PRIu64 " is not a pid", own_pid);
    int r = call_reserve(call, ROOM_FOR_FDS, 2, error);
    if (r != 0)
        return r;
    ReaderWelcome *welcome = call_new_state(call, sizeof *welcome, release_welcome);
    if (!welcome)
        return error_set_no_memory(error);
    Actor process = identity_actor(&call->peer->identity);
    r = readers_add(&call_registry(call)->readers, &process, (pid_t)own_pid, welcome, error);
    if (r < 0)
        return r;
    writer_uint(&call->reply, FIELD_READER, welcome->id);
    writer_uint(&call->reply, FIELD_TABLE_FD, call_attach_fd(call, welcome->table));
    writer_uint(&call->reply, FIELD_SOCKET_FD, call_attach_fd(call, welcome->socket));
    return 0;
}

typedef struct {
    Call *call;
    Space space;
    const char *name;
    ReadershipKey key;
    ReadershipWatcher watcher;
    struct event *timer; /* NULL if there is no timeout. */
    bool is_overdue;
} ReadersWait;

static void release_wait(void *state) {
    ReadersWait *wait = state;
    readership_watcher_cancel(&wait->watcher);
    if (wait->timer)
        event_free(wait->timer);
}

static void describe_holder(const Holder *holder, Text *text) {
    const Actor *actor = &holder->actor;
    if (actor->pid > 0)
        text_printf(text, "pid %d", actor->pid);
    else
        text_append(text, "a process");
    if (holder->own_pid > 0 && holder->own_pid != actor->pid)
        text_printf(text, " (pid %d in its own namespace)", holder->own_pid);
    if (actor->workload)
        text_printf(text, " of %.46s", actor->workload);
    else
        text_printf(text, " of uid %u", actor->uid);
}

static int refuse_as_held(const ReadersWait *wait, const Census *census, Error *error) {
    /* A message has room for this many beside the longest name. */
    size_t named_count = u64_min(census->count, 4);
    AUTO_TEXT holders = {0};
    FOR_EACH (holder, census->named, named_count) {
        text_separate(&holders, ", ");
        describe_holder(*holder, &holders);
    }
    if (census->count > named_count)
        text_printf(&holders, " and %zu more", census->count - named_count);
    return error_set(error, ERROR_WAIT_TIMED_OUT,
                     "Wait longer, or have the readers release their buffers and every tensor made "
                     "from them.",
                     "generation %" PRIu64 " of '%s' still has %zu reader%s: %s",
                     wait->key.generation, wait->name, census->count, plural(census->count),
                     text_string(&holders));
}

static int answer_wait(Call *call, Error *error) {
    const ReadersWait *wait = call->state;
    Registry *registry = call_registry(call);
    Census census = readerships_take_census(&registry->readers.readerships, wait->key);
    if (census.count > 0)
        return wait->is_overdue ? refuse_as_held(wait, &census, error) : CALL_DEFERRED;
    if (registry_knows_readers(registry, wait->space.name, wait->name, wait->key.generation))
        return 0;
    return error_set(
        error, ERROR_READERS_UNKNOWN,
        "Publish new memory rather than overwrite this. Give every reader in the space "
        "libgdrclient 0.2.0 or later, and run gdrd under systemd or with --keep.",
        "gdrd cannot tell whether generation %" PRIu64 " of '%s' still has readers: it "
        "may have been imported by a client that reports no release, beyond the limit "
        "Readers or HeldBuffers, or before a restart that lost the readers",
        wait->key.generation, wait->name);
}

static void on_emptied(ReadershipWatcher *watcher) {
    call_resume(CONTAINER_OF(watcher, ReadersWait, watcher)->call, answer_wait);
}

static void on_timeout(evutil_socket_t fd, short what, void *context) {
    (void)fd, (void)what;
    ReadersWait *wait = context;
    wait->is_overdue = true;
    call_resume(wait->call, answer_wait);
}

int broker_await_no_readers(Call *call, Error *error) {
    Registry *registry = call_registry(call);
    uint64_t generation = field_uint_or(call->parameters, FIELD_GENERATION, 0);
    if (generation == 0)
        return error_set_invalid(error, FIELD_GENERATION.name,
                                 "Give the generation that publishing returned.",
                                 "no export has the generation 0");
    ReadersWait *wait = call_new_state(call, sizeof *wait, release_wait);
    if (!wait)
        return error_set_no_memory(error);
    *wait = (ReadersWait){.call = call,
                          .watcher.emptied = on_emptied,
                          .is_overdue = !field_is_true(call->parameters, FIELD_WAIT)};
    int r = call_get_space_and_name(call, &wait->space, &wait->name, error);
    if (r < 0)
        return r;
    wait->key = registry_readership_key(registry, wait->space.name, wait->name, generation);
    r = answer_wait(call, error);
    if (r != CALL_DEFERRED)
        return r;
    r = call_begin_wait(call, on_timeout, &wait->timer, error);
    if (r < 0)
        return r;
    if (readerships_watch(&registry->readers.readerships, wait->key, &wait->watcher) < 0)
        return error_set_no_memory(error);
    return CALL_DEFERRED;
}
