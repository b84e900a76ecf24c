/* ListWorkloads of io.gdrd.admin, which tells an operator who holds what. */
#include "daemon/api/api.h"

typedef struct {
    const Account *account;
    double weight; /* The largest part that it holds of any of the node's limits. */
} Weighed;

/* Rates do not count, or every workload of the last minute would be listed. */
static double weigh(const Account *account) {
    double weight = 0;
    for (Resource resource = 0; resource < RESOURCE_COUNT; resource++) {
        uint64_t limit = u64_max(account->quotas->limits.most[resource][SCOPE_NODE], 1);
        double part = (double)account->used[resource].total / (double)limit;
        if (!resource_kinds[resource].is_rate && part > weight)
            weight = part;
    }
    return weight;
}

static int compare_holders(const void *left, const void *right) {
    const Weighed *a = left;
    const Weighed *b = right;
    if (a->weight != b->weight)
        return a->weight > b->weight ? -1 : 1;
    return strcmp(a->account->name, b->account->name);
}

static void write_uses(const Account *account, JsonKey key, bool is_persistent, Writer *reply) {
    writer_begin_object(reply, key);
    for (Resource resource = 0; resource < RESOURCE_COUNT; resource++) {
        const Use *use = &account->used[resource];
        uint64_t amount = is_persistent ? use->persistent : use->total;
        if (amount > 0)
            writer_uint(reply, map_key(resource_kinds[resource].keys[SCOPE_NODE]), amount);
    }
    writer_end_object(reply);
}

static void write_holder(const Account *account, Writer *reply) {
    writer_begin_object(reply, NO_KEY);
    writer_string(reply, FIELD_WORKLOAD, account->name);
    write_uses(account, FIELD_HELD, false, reply);
    write_uses(account, FIELD_PERSISTENT, true, reply);
    writer_uint(reply, FIELD_GPU_BYTES, account->gpu_exports.bytes);
    writer_uint(reply, FIELD_HOST_BYTES, account->host_exports.bytes);
    writer_end_object(reply);
}

static void write_if_busy(const Quotas *quotas, Resource resource, Writer *reply) {
    uint64_t used = quotas->used[resource].total;
    uint64_t limit = quotas->limits.most[resource][SCOPE_NODE];
    if (used == 0 || 2 * used < limit)
        return;
    const Account *largest = LIST_FIRST(&quotas->accounts);
    assert(largest);
    const Account *account;
    LIST_FOREACH (account, &quotas->accounts, link)
        if (account->used[resource].total > largest->used[resource].total)
            largest = account;
    writer_begin_object(reply, NO_KEY);
    writer_string(reply, FIELD_LIMIT, resource_kinds[resource].keys[SCOPE_NODE]);
    writer_uint(reply, FIELD_MOST, limit);
    writer_uint(reply, FIELD_USED, used);
    writer_string(reply, FIELD_WORKLOAD, largest->name);
    writer_uint(reply, FIELD_USED_BY_WORKLOAD, largest->used[resource].total);
    writer_end_object(reply);
}

int admin_list_workloads(Call *call, Error *error) {
    const Quotas *quotas = call_registry(call)->quotas;
    size_t count = 0;
    const Account *account;
    LIST_FOREACH (account, &quotas->accounts, link)
        count++;
    AUTO_FREE Weighed *holders = calloc(count + 1, sizeof *holders);
    if (!holders)
        return error_set_no_memory(error);
    Weighed *next = holders;
    LIST_FOREACH (account, &quotas->accounts, link)
        *next++ = (Weighed){account, weigh(account)};
    qsort(holders, count, sizeof *holders, compare_holders);

    writer_begin_array(&call->reply, FIELD_WORKLOADS);
    FOR_EACH (holder, holders, count)
        if (holder->weight > 0)
            write_holder(holder->account, &call->reply);
    writer_end_array(&call->reply);
    writer_begin_array(&call->reply, FIELD_BUSY_LIMITS);
    for (Resource resource = 0; resource < RESOURCE_COUNT; resource++)
        write_if_busy(quotas, resource, &call->reply);
    writer_end_array(&call->reply);
    return 0;
}
