/* The readers and the gaps in them, against plain tables of what really happened. */
#include <sys/mman.h>
#include <sys/socket.h>

#include "daemon/broker/readers.h"
#include "daemon/loop/closer.h"
#include "tests/support/check.h"

#define SEEDS 10
#define STEPS 3000
#define PROCESS_COUNT 4
#define SLOT_COUNT 3
#define KEY_COUNT 4
#define NO_KEY_HELD KEY_COUNT

typedef struct {
    ReaderTable *table; /* NULL unless the process runs. */
    int socket;
    uint64_t id;
    size_t held[SLOT_COUNT];
} Process;

typedef struct {
    ReadershipWatcher watcher;
    bool is_due; /* It has seen a holder, and has not been called since. */
} Watcher;

typedef struct {
    unsigned seed;
    Notifier notifier;
    Quotas quotas;
    Store store;
    Readers readers;
    Process processes[PROCESS_COUNT];
    Watcher watchers[KEY_COUNT];
    uint64_t ticket_count;
} World;

static size_t pick(World *world, size_t count) {
    return (size_t)rand_r(&world->seed) % count;
}

/* The keys share their names and generations in pairs. */
static ReadershipKey key_of(size_t key) {
    return (ReadershipKey){.name_digest = 1 + key / 2, .generation = 1 + key % 2};
}

static void start_process(World *world, Process *process) {
    ReaderWelcome welcome;
    Error error;
    assert_int_equal(
        readers_add(&world->readers, &(Actor){.workload = "job:1"}, 0, &welcome, &error), 0);
    *process = (Process){.socket = welcome.socket, .id = welcome.id};
    process->table =
        mmap(NULL, sizeof(ReaderTable), PROT_READ | PROT_WRITE, MAP_SHARED, welcome.table, 0);
    assert_true(process->table != MAP_FAILED);
    close(welcome.table);
    FOR_EACH_ELEMENT (key, process->held)
        *key = NO_KEY_HELD;
}

static void end_process(Process *process) {
    munmap(MOVE(process->table), sizeof(ReaderTable));
    close(process->socket);
}

static void use_slot(World *world, Process *process, size_t index) {
    ReaderSlot *slot = &process->table->slots[index];
    if (process->held[index] != NO_KEY_HELD) {
        process->held[index] = NO_KEY_HELD;
        atomic_store(&slot->ticket, 0);
        if (atomic_load(&slot->is_awaited))
            assert_int_equal(send(process->socket, "", 1, MSG_DONTWAIT), 1);
        return;
    }
    uint64_t ticket = ++world->ticket_count * READER_SLOTS + index;
    Reader *reader = readers_find(&world->readers, process->id);
    assert_false(reader_has_ticket(reader, ticket));
    atomic_store(&slot->ticket, ticket);
    assert_true(reader_has_ticket(reader, ticket));
    /* An import that is repeated after a lost reply can find another generation. */
    for (size_t attempts = 1 + pick(world, 2); attempts > 0; attempts--) {
        process->held[index] = pick(world, KEY_COUNT);
        assert_true(reader_begin_hold(reader, ticket, key_of(process->held[index])));
    }
}

static void on_emptied(ReadershipWatcher *watcher) {
    CONTAINER_OF(watcher, Watcher, watcher)->is_due = false;
}

static void toggle_watcher(World *world, size_t key) {
    Watcher *watcher = &world->watchers[key];
    bool was_watching = watcher->watcher.readership;
    readership_watcher_cancel(&watcher->watcher);
    *watcher = (Watcher){.watcher.emptied = on_emptied};
    if (!was_watching)
        assert_int_equal(
            readerships_watch(&world->readers.readerships, key_of(key), &watcher->watcher), 0);
}

static size_t count_holders(const World *world, size_t key) {
    size_t count = 0;
    FOR_EACH_ELEMENT (process, world->processes) {
        bool holds = false;
        FOR_EACH_ELEMENT (held, process->held)
            holds |= process->table && *held == key;
        count += holds;
    }
    return count;
}

static void compare(World *world) {
    event_base_loop(world->readers.loop, EVLOOP_NONBLOCK);
    for (size_t key = 0; key < KEY_COUNT; key++) {
        size_t count = count_holders(world, key);
        Watcher *watcher = &world->watchers[key];
        assert_int_equal(readerships_take_census(&world->readers.readerships, key_of(key)).count,
                         count);
        if (!watcher->watcher.readership)
            continue;
        assert_int_equal(readership_watcher_sees_holds(&watcher->watcher), count > 0);
        assert_false(count == 0 && watcher->is_due);
        watcher->is_due = count > 0;
    }
    size_t running_count = 0;
    FOR_EACH_ELEMENT (process, world->processes)
        running_count += process->table != NULL;
    assert_int_equal(world->quotas.used[RESOURCE_READERS].total, running_count);
}

static void take_step(World *world) {
    Process *process = &world->processes[pick(world, PROCESS_COUNT)];
    size_t choice = pick(world, 20);
    if (!process->table)
        start_process(world, process);
    else if (choice == 0)
        end_process(process);
    else if (choice < 4)
        toggle_watcher(world, pick(world, KEY_COUNT));
    else
        use_slot(world, process, pick(world, SLOT_COUNT));
}

static void run_seed(World *world) {
    Error error;
    world->quotas.limits = limits_default();
    world->quotas.limits.most[RESOURCE_OPEN_FILES][SCOPE_NODE] = 1000;
    world->quotas.limits.most[RESOURCE_OPEN_FILES][SCOPE_WORKLOAD] = 1000;
    assert_int_equal(notifier_init(&world->notifier, NULL, NULL, &error), 0);
    assert_int_equal(store_open(&world->store, &world->notifier, 0, -1, -1, &error), 0);
    world->readers =
        (Readers){.loop = event_base_new(), .quotas = &world->quotas, .store = &world->store};
    for (int step = 0; step < STEPS; step++) {
        take_step(world);
        compare(world);
    }
    FOR_EACH_ELEMENT (process, world->processes)
        if (process->table)
            end_process(process);
    compare(world);
    FOR_EACH_ELEMENT (watcher, world->watchers)
        readership_watcher_cancel(&watcher->watcher);
    assert_null(world->readers.readerships.by_key);
    assert_true(LIST_EMPTY(&world->quotas.accounts));
    assert_int_equal(world->store.reader_ledger->unstored_count, 0);
    event_base_free(world->readers.loop);
    store_release(&world->store);
    closer_drain();
}

static void the_readers_follow_the_model(void **state) {
    (void)state;
    static World world;
    for (unsigned seed = 1; seed <= SEEDS; seed++) {
        world = (World){.seed = seed};
        run_seed(&world);
    }
}

static void no_gap_is_ever_forgotten(void **state) {
    (void)state;
    static ReaderLedger ledger;
    static Gap gaps[3 * GAPS_KEPT];
    unsigned seed = 1;
    for (size_t i = 0; i < ARRAY_LENGTH(gaps); i++) {
        size_t space_count = i % 2 ? 3 : GAPS_KEPT;
        gaps[i] = (Gap){.space_digest = 1 + (size_t)rand_r(&seed) % space_count,
                        .name_digest = 1 + (size_t)rand_r(&seed) % 100,
                        .generation = 1 + i + (size_t)rand_r(&seed) % 1000};
        reader_ledger_add_gap(&ledger, gaps[i]);
        assert_true(reader_ledger_has_gap(&ledger, gaps[(size_t)rand_r(&seed) % (i + 1)]));
    }
    assert_true(ledger.known_after > 0);
    FOR_EACH_ELEMENT (gap, gaps)
        assert_true(reader_ledger_has_gap(&ledger, *gap));
}

static void the_gaps_of_one_space_stay_in_it(void **state) {
    (void)state;
    static ReaderLedger ledger;
    uint64_t last = UINT64_C(2) * GAPS_KEPT;
    for (uint64_t number = 1; number <= last; number++)
        reader_ledger_add_gap(&ledger, (Gap){1, number, number});
    assert_false(reader_ledger_has_gap(&ledger, (Gap){2, 1, 1}));
    assert_false(reader_ledger_has_gap(&ledger, (Gap){1, last + 1, last - GAPS_PER_SPACE + 1}));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_readers_follow_the_model),
                                       cmocka_unit_test(no_gap_is_ever_forgotten),
                                       cmocka_unit_test(the_gaps_of_one_space_stay_in_it)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
