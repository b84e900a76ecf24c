/* gdrd-copier copies between two buffers of GPU memory, for a workload that cannot map both. That
 * is typically a container that has its own GPU's device node but not the publisher's. One copier
 * serves one GPU or one pair of GPUs, which it knows as the devices 0 and 1.
 *
 * Mappings. gdrd first has each buffer mapped, under an id of gdrd's choosing. A buffer can have
 * more chunks than a message has fds, so the first Map request reserves addresses for all of it and
 * each request maps the next chunks. After the last chunk, the buffer's own GPU is given access,
 * and so is the other GPU if it has peer access. Mapping is slow, so a mapping stays for later
 * copies until gdrd sends Unmap. That holds also for a mapping that failed halfway.
 *
 * Slices. A Copy request moves at most one slice, which takes some milliseconds, and the reply says
 * how much was moved. gdrd then puts the rest at the back of its queue, so a large copy cannot hold
 * up the small ones.
 *
 * Direct and staged transfers. If the GPU of the workload that asked can reach both buffers, it
 * copies them directly. Otherwise the bytes are staged through pinned host memory; see transfer.h.
 *
 * Contexts. Mapping needs no CUDA context, but copying does, and a context takes over 500 MiB of a
 * GPU's memory. So the copier makes one only when a copy needs it, and keeps it until it exits. A
 * direct copy needs one on the asking workload's GPU alone, and so costs the publisher's GPU
 * nothing. A staged copy needs one on each GPU.
 *
 * gdrd checks every range against its buffer before it asks, so the copier does not. */
#include <search.h>

#include "daemon/workers/transfer.h"
#include "daemon/workers/worker.h"
#include "proto/formats/worker.h"

/* Staged copies are slower, so their slices are smaller in order to take a similar time. */
#define DIRECT_SLICE_BYTES GIB
#define STAGED_SLICE_BYTES (128 * MIB)

typedef struct {
    uint64_t id;
    CudaDevice device;
    CudaAddress base;       /* 0 if the addresses could not be reserved */
    CudaAddress mapped_end; /* The next chunk goes here. */
    size_t size;
    bool has_peer_access; /* The other GPU can read and write the buffer too. */
} Mapping;

static void *mappings;                         /* a tsearch() tree, ordered by id */
static CudaContext *contexts[WORKER_GPUS_MAX]; /* by device; NULL until a copy needs it */

static CudaDevice read_device(const json_object *request, JsonKey key) {
    return field_uint_or(request, key, 0) == 0 ? 0 : 1;
}

static CudaDevice other_device(CudaDevice device) {
    return 1 - device;
}

/* Describes a driver's failure as usual, but under the code by which clients know a failed copy. */
static int fail_copy(const Cuda *cuda, CudaResult result, const char *action, Error *error) {
    cuda_format_error(cuda, result, action, error);
    error->code = ERROR_COPY_FAILED;
    return error_result(error);
}

static int compare_mappings(const void *left, const void *right) {
    uint64_t a = ((const Mapping *)left)->id;
    uint64_t b = ((const Mapping *)right)->id;
    return (a > b) - (a < b);
}

static Mapping *mapping_find(const json_object *id) {
    Mapping wanted = {0};
    if (!value_uint(id, &wanted.id))
        return NULL;
    Mapping **slot = tfind(&wanted, &mappings, compare_mappings);
    return slot ? *slot : NULL;
}

static void mapping_free(const Cuda *cuda, Mapping *mapping) {
    if (!mapping)
        return;
    if (mapping->mapped_end > mapping->base)
        cuda->cuMemUnmap(mapping->base, mapping->mapped_end - mapping->base);
    if (mapping->base)
        cuda->cuMemAddressFree(mapping->base, mapping->size);
    tdelete(mapping, &mappings, compare_mappings);
    free(mapping);
}

/* Adds a mapping to the tree and reserves its addresses. */
static int mapping_new(const Worker *worker, const json_object *request, Mapping **ret,
                       Error *error) {
    Mapping *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return error_set_no_memory(error);
    *mapping = (Mapping){.id = field_uint_or(request, FIELD_MAP, 0),
                         .device = read_device(request, FIELD_DEVICE),
                         .size = field_uint_or(request, FIELD_TOTAL_SIZE, 0)};
    if (!tsearch(mapping, &mappings, compare_mappings)) {
        free(mapping);
        return error_set_no_memory(error);
    }
    CudaAddress base = 0;
    CudaResult result = worker->cuda.cuMemAddressReserve(&base, mapping->size, 0, 0, 0);
    if (result != CUDA_OK)
        return worker_refuse_size(worker, mapping->size, result, error);
    mapping->base = mapping->mapped_end = base;
    *ret = mapping;
    return 0;
}

static CudaResult mapping_grant_access(const Cuda *cuda, const Mapping *mapping,
                                       CudaDevice device) {
    CudaAccess access = {{CUDA_LOCATION_DEVICE, device}, CUDA_ACCESS_READ_WRITE};
    return cuda->cuMemSetAccess(mapping->base, mapping->size, &access, 1);
}

/* A failure here is no error, because copies can be staged instead. */
static bool mapping_try_peer_access(const Worker *worker, const Mapping *mapping) {
    const Cuda *cuda = &worker->cuda;
    CudaDevice peer = other_device(mapping->device);
    int can_access = 0;
    return worker->gpu_count > 1 &&
           cuda->cuDeviceCanAccessPeer(&can_access, peer, mapping->device) == CUDA_OK &&
           can_access && mapping_grant_access(cuda, mapping, peer) == CUDA_OK;
}

static bool mapping_is_reachable(const Mapping *mapping, CudaDevice device) {
    return mapping->device == device || mapping->has_peer_access;
}

static int handle_map(const Worker *worker, const Message *request, Error *error) {
    int r;
    Mapping *mapping = mapping_find(field(request->json, FIELD_MAP));
    if (!mapping) {
        r = mapping_new(worker, request->json, &mapping, error);
        if (r < 0)
            return r;
        assert(mapping);
    }
    r = worker_map_chunks(worker, mapping->device, request, &mapping->mapped_end, error);
    if (r < 0)
        return r;
    bool awaits_more_chunks = mapping->mapped_end - mapping->base < mapping->size;
    if (awaits_more_chunks)
        return 0;

    CudaResult result = mapping_grant_access(&worker->cuda, mapping, mapping->device);
    mapping->has_peer_access = mapping_try_peer_access(worker, mapping);
    if (result != CUDA_OK)
        return fail_copy(&worker->cuda, result, "give the copier access to the memory", error);
    return 0;
}

static int ensure_context(const Worker *worker, CudaDevice device, Error *error) {
    return contexts[device]
               ? 0
               : worker_retain_context(worker, device, "pass the data through host memory",
                                       &contexts[device], error);
}

static const char *path_name(const Mapping *from, const Mapping *to, bool is_direct) {
    if (from->device == to->device)
        return VALUE_PATH_DEVICE;
    return is_direct ? VALUE_PATH_PEER : VALUE_PATH_HOST;
}

static int handle_copy(const Worker *worker, const json_object *request, Writer *reply,
                       Error *error) {
    const Cuda *cuda = &worker->cuda;
    const Mapping *from = mapping_find(field(request, FIELD_FROM));
    const Mapping *to = mapping_find(field(request, FIELD_TO));
    if (!from || !to)
        return error_set(error, ERROR_COPY_FAILED, "Restart gdrd after upgrading it.",
                         "the copier does not understand gdrd's request");
    CudaDevice caller = read_device(request, FIELD_BY);
    bool is_direct = mapping_is_reachable(from, caller) && mapping_is_reachable(to, caller);
    int r = ensure_context(worker, caller, error);
    if (r < 0)
        return r;
    if (!is_direct) {
        r = ensure_context(worker, other_device(caller), error);
        if (r < 0)
            return r;
    }

    size_t size = u64_min(field_uint_or(request, FIELD_SIZE, 0),
                          is_direct ? DIRECT_SLICE_BYTES : STAGED_SLICE_BYTES);
    TransferEnd source = {contexts[from->device],
                          from->base + field_uint_or(request, FIELD_FROM_OFFSET, 0)};
    TransferEnd target = {contexts[to->device],
                          to->base + field_uint_or(request, FIELD_TO_OFFSET, 0)};
    CudaResult result;
    if (is_direct)
        result = transfer_directly(cuda, contexts[caller], target.address, source.address, size);
    else
        result = transfer_through_host(cuda, target, source, size);
    if (result != CUDA_OK)
        return fail_copy(cuda, result, "copy GPU memory", error);
    writer_uint(reply, FIELD_COPIED, size);
    writer_string(reply, FIELD_PATH, path_name(from, to, is_direct));
    return 0;
}

static int handle_unmap(const Worker *worker, const json_object *request) {
    FOR_EACH_JSON (id, field(request, FIELD_UNMAP))
        mapping_free(&worker->cuda, mapping_find(id));
    return 0;
}

/* A request does not name its type, which shows in the fields that it has. */
static int handle_request(const Worker *worker, const Message *request, Writer *reply,
                          Error *error) {
    if (field(request->json, FIELD_MAP))
        return handle_map(worker, request, error);
    if (field(request->json, FIELD_UNMAP))
        return handle_unmap(worker, request->json);
    return handle_copy(worker, request->json, reply, error);
}

int main(int argc, char **argv) {
    return worker_main(argc, argv, handle_request, ERROR_COPY_FAILED, "copy");
}
