#include "client/lib/share/import.h"

#include "client/lib/share/access.h"
#include "client/lib/share/broker_copy.h"
#include "client/lib/share/lookup.h"
#include "proto/io.gdrd.broker.h"

/* An import starts again if the export is replaced midway, but makes only this many attempts. */
#define ATTEMPTS_MAX 8

/* This records the routes that were considered, the best first. Only the last can have worked. */
struct gdrclient_routes {
    GpuUuidText gpu;
    size_t count;
    struct {
        gdrclient_route route;
        bool works;
        Error obstacle;
    } items[ARRAY_LENGTH(routes_in_order)];
};

typedef struct {
    Lookup lookup;
    RouteFacts facts;
    bool has_all_facts;
    bool is_a_trial; /* for gdrclient_try_routes(), which copies only one byte */
} Import;

static void import_release(Import *import) {
    lookup_release(&import->lookup);
}

/* The remaining facts cost a second call to gdrd. They are needed only if the source is not
 * visible or the driver has refused, so the usual import does without them. */
static int complete_facts(Import *import, Error *error) {
    if (import->has_all_facts)
        return 0;
    import->has_all_facts = true;
    return access_gather_facts(import->lookup.operation, gpu_uuid_format(&import->lookup.gpu).text,
                               &import->facts, error);
}

static int take_copy(Import *import, gdrclient_buffer **ret, Error *error) {
    Lookup *lookup = &import->lookup;
    size_t size = field_uint_or(lookup->export, FIELD_SIZE, 0);
    CopyRange range = {.name = lookup->name,
                       .generation = field_uint_or(lookup->export, FIELD_GENERATION, 0),
                       .size = import->is_a_trial ? u64_min(size, 1) : size};
    AUTO_BUFFER *buffer = NULL;
    int r = buffer_allocate(&gpu_memory, lookup->device, range.size, GDRCLIENT_FABRIC_OFF, &buffer,
                            error);
    if (r < 0)
        return r;
    r = broker_copy(lookup->operation, buffer, &range, error);
    if (r < 0)
        return r;
    r = lookup_describe(lookup, buffer, error);
    if (r < 0)
        return r;
    /* A program must not be able to write by one route what it cannot by the others. */
    r = buffer->is_read_only ? gpu_memory.finish(buffer, error) : 0;
    if (r < 0)
        return r;
    /* A snapshot is seldom copied into again, so gdrd need not keep it mapped. */
    attachment_free(atomic_exchange(&buffer->attachment, NULL));
    buffer->route = GDRCLIENT_ROUTE_COPY;
    *ret = MOVE(buffer);
    return 0;
}

/* After a failure, `is_blocked` tells whether the fault lies with this route alone. */
static int try_route(Import *import, gdrclient_route route, gdrclient_buffer **ret,
                     bool *is_blocked, Error *error) {
    if (!import->facts.source_is_visible && route != GDRCLIENT_ROUTE_COPY) {
        int r = complete_facts(import, error);
        if (r < 0)
            return r;
    }
    int r = route_check(route, &import->facts, error);
    *is_blocked = r < 0;
    if (r < 0)
        return r;
    if (route == GDRCLIENT_ROUTE_COPY) {
        r = take_copy(import, ret, error);
        *is_blocked = r < 0 && (error->code == ERROR_COPY_REFUSED ||
                                (import->is_a_trial && error->code == ERROR_GPU_OUT_OF_MEMORY));
        return r;
    }
    DriverRefusal refusal = {0};
    r = lookup_map(&import->lookup, route, ret, &refusal, error);
    if (r >= 0)
        return 0;
    if (refusal.result == CUDA_OK)
        return r;
    r = complete_facts(import, error);
    if (r < 0)
        return r;
    *is_blocked = route_explain(route, &import->facts, refusal, error);
    return error_result(error);
}

static bool is_considered(const Lookup *lookup, gdrclient_route route,
                          const gdrclient_options *options) {
    if (lookup->kind == &host_memory)
        return route == GDRCLIENT_ROUTE_FD;
    return options->only_route == GDRCLIENT_ROUTE_LOCAL || options->only_route == route;
}

/* Fills in `routes`. If every route is blocked, this succeeds and leaves `ret` alone. */
static int try_routes(Operation *operation, const char *name, int device,
                      const gdrclient_options *options, bool is_a_trial, gdrclient_routes *routes,
                      gdrclient_buffer **ret, Error *error) {
    AUTO(import_release) Import import = {.is_a_trial = is_a_trial};
    const Lookup *lookup = &import.lookup;
    int r = lookup_make(&import.lookup, operation, name, device, options, error);
    if (r < 0)
        return r;
    import.facts = (RouteFacts){
        .involves_other_mig = lookup->involves_other_mig,
        .source_is_visible = lookup->source_is_visible || lookup->kind == &host_memory,
        .has_fabric_handle = field_is_true(lookup->export, FIELD_FABRIC),
        .allows_copy = options->allows_copy || options->only_route == GDRCLIENT_ROUTE_COPY};
    routes->count = 0;
    routes->gpu = gpu_uuid_format(&lookup->gpu);
    FOR_EACH_ELEMENT (route, routes_in_order) {
        if (!is_considered(lookup, *route, options))
            continue;
        bool is_blocked = false;
        r = try_route(&import, *route, ret, &is_blocked, error);
        routes->items[routes->count].route = *route;
        routes->items[routes->count].works = r >= 0;
        if (is_blocked)
            routes->items[routes->count].obstacle = *error;
        routes->count++;
        if (!is_blocked)
            return r;
    }
    return 0;
}

static int find_route(Operation *operation, const char *name, int device,
                      const gdrclient_options *options, bool is_a_trial, gdrclient_routes *routes,
                      gdrclient_buffer **ret, Error *error) {
    int r;
    int attempts = 0;
    do
        r = try_routes(operation, name, device, options, is_a_trial, routes, ret, error);
    while (r < 0 && error->code == ERROR_SUPERSEDED && ++attempts < ATTEMPTS_MAX);
    return r;
}

/* Several routes can have the same remedy, which is then given once. */
static void list_obstacles(const gdrclient_routes *routes, Text *causes, Text *remedies) {
    FOR_EACH (item, routes->items, routes->count) {
        if (item->works)
            continue;
        text_separate(causes, "; ");
        text_printf(causes, "%s, %s", route_phrase(item->route), item->obstacle.message);
        if (strstr(text_string(remedies), item->obstacle.remedy))
            continue;
        text_separate(remedies, " ");
        text_append(remedies, item->obstacle.remedy);
    }
}

int import_by_name(Operation *operation, const char *name, int device,
                   const gdrclient_options *options, gdrclient_buffer **ret, Error *error) {
    gdrclient_routes routes;
    gdrclient_buffer *buffer = NULL;
    int r = find_route(operation, name, device, options, false, &routes, &buffer, error);
    if (r < 0)
        return r;
    AUTO_TEXT remedies = {0};
    AUTO_TEXT causes = {0};
    list_obstacles(&routes, buffer ? &buffer->note : &causes, &remedies);
    if (!buffer)
        return error_set(error, ERROR_NO_ROUTE, text_string(&remedies),
                         "no route leads to the export on %s: %s", routes.gpu.text,
                         text_string(&causes));
    *ret = buffer;
    return 0;
}

int gdrclient_import(gdrclient *client, const char *name, int device,
                     const gdrclient_options *options, gdrclient_buffer **ret,
                     gdrclient_error **ret_error) {
    if (!client || !ret)
        return error_deliver_null_argument(ret_error);
    Error error;
    AUTO_OPERATION operation = operation_begin(client, options);
    int r = import_by_name(&operation, name, device, options_or_defaults(options), ret, &error);
    return error_deliver(r, &error, ret_error);
}

static int routes_new(Operation *operation, const char *name, int device,
                      const gdrclient_options *options, gdrclient_routes **ret, Error *error) {
    AUTO_FREE gdrclient_routes *routes = calloc(1, sizeof(gdrclient_routes));
    if (!routes)
        return error_set_no_memory(error);
    AUTO_BUFFER *buffer = NULL;
    int r = find_route(operation, name, device, options, true, routes, &buffer, error);
    if (r < 0)
        return r;
    *ret = MOVE(routes);
    return 0;
}

int gdrclient_try_routes(gdrclient *client, const char *name, int device,
                         const gdrclient_options *options, gdrclient_routes **ret,
                         gdrclient_error **ret_error) {
    if (!client || !ret)
        return error_deliver_null_argument(ret_error);
    Error error;
    AUTO_OPERATION operation = operation_begin(client, options);
    int r = routes_new(&operation, name, device, options_or_defaults(options), ret, &error);
    return error_deliver(r, &error, ret_error);
}

void gdrclient_routes_free(gdrclient_routes *routes) {
    free(routes);
}

size_t gdrclient_routes_count(const gdrclient_routes *routes) {
    return routes ? routes->count : 0;
}

gdrclient_route gdrclient_routes_route(const gdrclient_routes *routes, size_t index) {
    return index < gdrclient_routes_count(routes) ? routes->items[index].route
                                                  : GDRCLIENT_ROUTE_LOCAL;
}

bool gdrclient_routes_works(const gdrclient_routes *routes, size_t index) {
    return index < gdrclient_routes_count(routes) && routes->items[index].works;
}

static const Error *obstacle_at(const gdrclient_routes *routes, size_t index) {
    if (index >= gdrclient_routes_count(routes) || routes->items[index].works)
        return NULL;
    return &routes->items[index].obstacle;
}

const char *gdrclient_routes_obstacle(const gdrclient_routes *routes, size_t index) {
    const Error *obstacle = obstacle_at(routes, index);
    return obstacle ? obstacle->message : NULL;
}

const char *gdrclient_routes_remedy(const gdrclient_routes *routes, size_t index) {
    const Error *obstacle = obstacle_at(routes, index);
    return obstacle ? obstacle->remedy : NULL;
}
