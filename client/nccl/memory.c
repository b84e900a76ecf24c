#include "client/nccl/memory.h"

#include <sys/mman.h>

#include "proto/formats/relay.h"

#define NOT_EXPORTABLE "NCCL's buffer cannot be exported to gdrd's relay"
#define SET_VARIABLES                                                                              \
    "Set NCCL_CUMEM_ENABLE=1, NCCL_LOCAL_REGISTER=0 and NCCL_GRAPH_REGISTER=0, as 'gdrctl share "  \
    "--nccl' does."

static void memory_free(Memory *memory) {
    if (memory->shadow)
        munmap(memory->shadow, memory->size);
    if (memory->handle)
        memory->session->cuda->cuMemRelease(memory->handle);
    free(memory);
}

/* Widens `memory` to the allocation that it lies in. */
static int find_allocation(Memory *memory, Error *error) {
    const Cuda *cuda = memory->session->cuda;
    CudaAddress start = memory->base;
    CudaAddress end = start + memory->size;
    CudaHandle handle = 0;
    if (cuda->cuMemRetainAllocationHandle(&handle, (void *)memory->base) != CUDA_OK)
        return error_set(error, ERROR_NOT_SHAREABLE, SET_VARIABLES,
                         NOT_EXPORTABLE ", because it is from cudaMalloc()");
    memory->handle = handle;
    uint64_t handle_types = 0;
    CudaResult result =
        cuda->cuPointerGetAttribute(&handle_types, CUDA_POINTER_HANDLE_TYPES, start);
    if (result == CUDA_OK)
        result = cuda->cuPointerGetAttribute(&memory->base, CUDA_POINTER_MAPPING_BASE, start);
    if (result == CUDA_OK)
        result = cuda->cuPointerGetAttribute(&memory->size, CUDA_POINTER_MAPPING_SIZE, start);
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "find the allocation of NCCL's buffer", error);
    if (!(handle_types & CUDA_HANDLE_POSIX_FD))
        return error_set(error, ERROR_NOT_SHAREABLE,
                         handle_types & CUDA_HANDLE_FABRIC
                             ? "Run the job without the plugin, since multi-node NVLink joins its "
                               "ranks, or set NCCL_MNNVL_ENABLE=0."
                             : SET_VARIABLES,
                         NOT_EXPORTABLE ", because it lacks the POSIX handle type");
    if (end > memory->base + memory->size)
        return error_set(error, ERROR_NOT_SHAREABLE, SET_VARIABLES,
                         NOT_EXPORTABLE ", because it spans several allocations");
    return 0;
}

/* A registered Memory retains its handle, so no later allocation can have the same one. Host memory
 * has none. NCCL registers one large buffer for every peer's sends and receives, and a single
 * shadow serves them all, since each uses its own part. */
static Memory *find_registered(const Memory *wanted) {
    Memory *memory;
    LIST_FOREACH (memory, &wanted->session->memories, entry)
        if (memory->handle == wanted->handle && memory->base == wanted->base &&
            memory->size == wanted->size)
            return memory;
    return NULL;
}

static int send_to_relay(Memory *memory, bool is_host, Error *error) {
    AUTO_CLOSE int fd = -1;
    int r = is_host
                ? make_shared_memory("gdrd-nccl-shadow", memory->size, &fd, &memory->shadow, error)
                : session_export(memory->session, memory->handle, &fd, error);
    if (r < 0)
        return r;
    AUTO_WRITER request = {0};
    session_begin_request(&request, VALUE_REQUEST_REGISTER);
    writer_uint(&request, FIELD_SIZE, memory->size);
    writer_bool(&request, FIELD_HOST, is_host);
    AUTO_MESSAGE reply = {0};
    r = session_call(memory->session, &request, &(FdList){{fd}, 1}, &reply, error);
    if (r < 0)
        return r;
    if (!field_uint(reply_parameters(&reply), FIELD_REGION, &memory->region))
        return error_set_odd_reply(error, "the region");
    return 0;
}

int memory_register(Session *session, void *data, size_t size, bool is_host, Memory **ret,
                    Error *error) {
    Memory *memory = malloc(sizeof *memory);
    if (!memory)
        return error_set_no_memory(error);
    *memory = (Memory){.reference_count = 1,
                       .session = session,
                       .base = (uintptr_t)data,
                       .size = u64_max(size, 1)};
    int r = is_host ? 0 : find_allocation(memory, error);
    Memory *registered = r == 0 ? find_registered(memory) : NULL;
    if (registered) {
        memory_free(memory);
        registered->reference_count++;
        *ret = registered;
        return 0;
    }
    if (r == 0)
        r = send_to_relay(memory, is_host, error);
    if (r < 0) {
        memory_free(memory);
        return r;
    }
    session->reference_count++;
    LIST_INSERT_HEAD(&session->memories, memory, entry);
    *ret = memory;
    return 0;
}

/* A failure means that the relay has gone, and its mapping with it. */
void memory_deregister(Memory *memory) {
    if (!memory || --memory->reference_count > 0)
        return;
    Session *session = memory->session;
    AUTO_WRITER request = {0};
    session_begin_request(&request, VALUE_REQUEST_DEREGISTER);
    writer_uint(&request, FIELD_REGION, memory->region);
    Error ignored;
    (void)session_call(session, &request, NULL, NULL, &ignored);
    LIST_REMOVE(memory, entry);
    memory_free(memory);
    session_unref(session);
}
