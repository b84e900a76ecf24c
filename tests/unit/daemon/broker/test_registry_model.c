/* The registry and its quotas, against a table that is recounted from nothing at every step. */
#include <fcntl.h>

#include "daemon/broker/registry.h"
#include "tests/support/check.h"

#define SEEDS 20
#define STEPS 3000
#define NAME_COUNT 5
#define PAYER_COUNT 3

/* The last two are one payer. */
static const char *const workloads[] = {"pod:a", "job:1", "uid:7", "container:c@uid:7"};
static const char *const spaces[] = {"key:shared", "pod:a", "job:1"};
static const Resource counted[] = {RESOURCE_EXPORTS, RESOURCE_DESCRIPTORS,
                                   RESOURCE_PERSISTENT_BYTES, RESOURCE_METADATA_BYTES};

typedef struct {
    uint64_t generation; /* 0 if the name is free */
    size_t payer;
    uint8_t gpu; /* 0 for host memory */
    bool is_persistent;
    uint64_t costs[RESOURCE_COUNT];
} Cell;

typedef struct {
    unsigned seed;
    Notifier notifier;
    Quotas quotas;
    Store store;
    Registry registry;
    Cell cells[ARRAY_LENGTH(spaces) * NAME_COUNT];
    uint64_t last_generation;
    size_t outcomes[3]; /* accepted, taken, over a limit */
} World;

static size_t pick(World *world, size_t count) {
    return (size_t)rand_r(&world->seed) % count;
}

static const char *name_of(size_t cell) {
    static const char *const names[NAME_COUNT] = {"a", "b", "c", "d", "e"};
    return names[cell % NAME_COUNT];
}

/* PAYER_COUNT is everyone, and `gpu` 0 is anywhere. */
static Use sum(const World *world, Resource resource, size_t payer, uint8_t gpu) {
    Use use = {0};
    FOR_EACH_ELEMENT (cell, world->cells)
        if ((payer == PAYER_COUNT || cell->payer == payer) && (gpu == 0 || cell->gpu == gpu)) {
            use.total += cell->costs[resource];
            use.persistent += cell->is_persistent ? cell->costs[resource] : 0;
        }
    return use;
}

/* The new export is already in the table, in the place of `before`. */
static bool fits(const World *world, Cell *cell, const Cell *before) {
    const Limits *limits = &world->quotas.limits;
    bool inherits = before->payer == cell->payer && before->is_persistent == cell->is_persistent;
    FOR_EACH_ELEMENT (resource, counted) {
        uint64_t cost = cell->costs[*resource];
        uint64_t extra = cost - (inherits ? u64_min(cost, before->costs[*resource]) : 0);
        cell->costs[*resource] -= extra;
        Demand demand = {.resource = *resource,
                         .extra = extra,
                         .is_persistent = cell->is_persistent,
                         .workload = sum(world, *resource, cell->payer, 0),
                         .node = sum(world, *resource, PAYER_COUNT, 0)};
        cell->costs[*resource] = cost;
        if (extra > 0 && shares_find_shortage(limits, &demand) != SHORTAGE_NONE)
            return false;
    }
    return cell->gpu == 0 || !cell->is_persistent ||
           sum(world, RESOURCE_PERSISTENT_BYTES, PAYER_COUNT, cell->gpu).total <=
               limits->persistent_bytes_per_gpu;
}

static Export *make_export(World *world, size_t index, Cell *cell) {
    size_t workload = pick(world, ARRAY_LENGTH(workloads));
    Actor publisher = {.workload = workloads[workload]};
    Export *export = NULL;
    Error error;
    assert_int_equal(
        export_new(spaces[index / NAME_COUNT], name_of(index), &publisher, &export, &error), 0);
    *cell = (Cell){.payer = u64_min(workload, PAYER_COUNT - 1), .gpu = (uint8_t)pick(world, 3)};
    export->is_on_gpu = cell->gpu > 0;
    export->memory.gpu.bytes[0] = cell->gpu;
    export->is_persistent = cell->is_persistent = pick(world, 2);
    export->metadata_size = cell->costs[RESOURCE_METADATA_BYTES] = pick(world, 4);
    cell->costs[RESOURCE_EXPORTS] = 1;
    cell->costs[RESOURCE_DESCRIPTORS] = 1 + pick(world, 3);
    for (size_t i = 0; i < cell->costs[RESOURCE_DESCRIPTORS]; i++) {
        int fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
        assert_int_equal(chunk_list_add(&export->memory.chunks, &fd, 2, NULL, &error), 0);
        cell->costs[RESOURCE_PERSISTENT_BYTES] += export->is_persistent ? 2 : 0;
    }
    return export;
}

static void publish(World *world, size_t index) {
    Cell *cell = &world->cells[index];
    Cell before = *cell;
    Export *export = make_export(world, index, cell);
    bool exclusive = pick(world, 4) == 0;
    int expected = exclusive && before.generation > 0 ? -EEXIST
                   : fits(world, cell, &before)       ? 0
                                                      : -EDQUOT;
    Error error;
    assert_int_equal(registry_publish(&world->registry, export, exclusive, &error), expected);
    world->outcomes[expected == 0 ? 0 : expected == -EEXIST ? 1 : 2]++;
    if (expected < 0) {
        export_unref(export);
        *cell = before;
        return;
    }
    assert_true(export->generation > world->last_generation);
    cell->generation = world->last_generation = export->generation;
}

static void change_limits(World *world) {
    Limits *limits = &world->quotas.limits;
    *limits = limits_default();
    FOR_EACH_ELEMENT (resource, counted) {
        limits->most[*resource][SCOPE_NODE] = pick(world, 40);
        limits->most[*resource][SCOPE_WORKLOAD] = pick(world, 20);
    }
    limits->persistent_bytes_per_gpu = pick(world, 20);
}

static Export *find(World *world, size_t index) {
    return registry_find(&world->registry, spaces[index / NAME_COUNT], name_of(index));
}

static void assert_same_use(Use actual, Use expected) {
    assert_int_equal(actual.total, expected.total);
    assert_int_equal(actual.persistent, expected.persistent);
}

static void compare_listing(World *world, size_t space) {
    size_t count = 0;
    Export *const *listed = export_index_list(&world->registry.index, spaces[space], "", &count);
    size_t seen = 0;
    FOR_EACH (cell, world->cells + space * NAME_COUNT, NAME_COUNT)
        if (cell->generation > 0) {
            assert_true(seen < count);
            assert_int_equal(listed[seen++]->generation, cell->generation);
        }
    assert_int_equal(count, seen);
}

static void compare(World *world) {
    for (size_t index = 0; index < ARRAY_LENGTH(world->cells); index++) {
        const Export *export = find(world, index);
        const Cell *cell = &world->cells[index];
        assert_int_equal(export ? export->generation : 0, cell->generation);
        if (!export)
            continue;
        const Account *account = export->charge.account;
        FOR_EACH_ELEMENT (resource, counted)
            assert_same_use(account->used[*resource], sum(world, *resource, cell->payer, 0));
        assert_int_equal(account->host_exports.count + account->gpu_exports.count,
                         account->used[RESOURCE_EXPORTS].total);
    }
    for (size_t space = 0; space < ARRAY_LENGTH(spaces); space++)
        compare_listing(world, space);
    const Use *used = world->quotas.used;
    assert_int_equal(world->registry.count, used[RESOURCE_EXPORTS].total);
    assert_same_use(used[RESOURCE_OPEN_FILES], used[RESOURCE_DESCRIPTORS]);
    FOR_EACH_ELEMENT (resource, counted)
        assert_same_use(used[*resource], sum(world, *resource, PAYER_COUNT, 0));
}

static void run_seed(World *world) {
    Error error;
    assert_int_equal(notifier_init(&world->notifier, NULL, NULL, &error), 0);
    assert_int_equal(store_open(&world->store, &world->notifier, 0, -1, -1, &error), 0);
    registry_init(&world->registry, NULL, &world->quotas, &world->store);
    for (int step = 0; step < STEPS; step++) {
        size_t index = pick(world, ARRAY_LENGTH(world->cells));
        if (step % 100 == 0)
            change_limits(world);
        if (pick(world, 4) > 0) {
            publish(world, index);
        } else if (world->cells[index].generation > 0) {
            registry_withdraw(find(world, index));
            world->cells[index] = (Cell){0};
        }
        compare(world);
    }
    registry_release(&world->registry);
    store_release(&world->store);
    assert_true(LIST_EMPTY(&world->quotas.accounts));
    FOR_EACH_ELEMENT (count, world->outcomes)
        assert_true(*count > STEPS / 100);
}

static void the_registry_follows_the_model(void **state) {
    (void)state;
    static World world;
    for (unsigned seed = 1; seed <= SEEDS; seed++) {
        world = (World){.seed = seed};
        run_seed(&world);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_registry_follows_the_model)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
