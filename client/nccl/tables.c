/* libnccl-net-gdrd.so is a net plugin for NCCL. It joins ranks of one node that NCCL takes for
 * separate hosts, because each has a container and a GPU of its own. gdrd's relay copies the
 * messages between their buffers (daemon/relay/main.c).
 *
 * This file has the tables that NCCL looks for, and turns errors into NCCL's results. Starting the
 * plugin never fails, because NCCL would then go on to sockets in silence. A missing gdrd is
 * reported by the first connection instead. */
#include "client/nccl/endpoint.h"
#include "client/nccl/log.h"
#include "config.h"
#include "proto/types/nccl_plugin.h"

#define EXPORTED __attribute__((visibility("default")))

/* One of NCCL's channels moves about 15 GB/s, so a fast route needs eight. NCCL makes two for each
 * device, as long as its model of the GPU's PCIe link has room for the devices' speeds. The plugin
 * therefore shows four, with a speed that fits any link and limits nothing. Unlike
 * NCCL_MIN_NCHANNELS, this gives way to a program that asks for fewer channels.
 *
 * NCCL also works out from the speed where to change from the protocol LL to Simple. With this one,
 * it does so at about 16 KiB for each rank, which is where the relay's LL stops being the faster.
 */
#define SPEED_MBPS 2000
#define LL_BUFFER_BYTES (512 * KIB)
#define MESSAGE_BYTES_MAX GIB
#define LL128_HARM ", which can corrupt data that gdrd's relay copies"

/* NCCL takes devices with one name for one device. */
static const char *const device_names[] = {"gdrd0", "gdrd1", "gdrd2", "gdrd3"};

static atomic_bool has_v11_caller;

/* NCCL closes a listener after accepting, and keeps the receiver. */
typedef struct {
    Endpoint *endpoint;
} Listener;

static NcclResult result_of(const Error *error) {
    if (error->code == ERROR_COPY_FAILED || error->code == ERROR_DAEMON_SILENT)
        return NCCL_REMOTE_ERROR;
    return error->code == ERROR_INVALID_ARGUMENT ? NCCL_INVALID_USAGE : NCCL_SYSTEM_ERROR;
}

static NcclResult to_result(int r, const Error *error) {
    if (r >= 0)
        return NCCL_SUCCESS;
    log_warning(error->message, error->remedy);
    return result_of(error);
}

static NcclResult init_v8(NcclLogger *logger) {
    log_set_logger(logger);
    log_info("Using the plugin of gdrd " GDRD_VERSION ", for ranks of one node");
    return NCCL_SUCCESS;
}

static NcclResult count_devices(int *count) {
    *count = ARRAY_LENGTH(device_names);
    return NCCL_SUCCESS;
}

static bool is_device(int device) {
    return device >= 0 && (size_t)device < ARRAY_LENGTH(device_names);
}

/* A device has no PCI path, because NCCL crashes on that of a GPU. It does not claim dma-buf,
 * because NCCL would then register GPU memory in that form. */
#define COMMON_PROPERTIES(device)                                                                  \
    .name = device_names[device], .guid = (uint64_t)(device),                                      \
    .memory_types = NCCL_MEMORY_HOST | NCCL_MEMORY_CUDA, .speed_mbps = SPEED_MBPS,                 \
    .max_connections = RELAY_QUEUES_MAX, .max_grouped_receives = 1

static NcclResult get_properties_v8(int device, NcclPropertiesV8 *properties) {
    if (!is_device(device))
        return NCCL_INVALID_USAGE;
    *properties = (NcclPropertiesV8){COMMON_PROPERTIES(device)};
    return NCCL_SUCCESS;
}

static NcclResult listen_v8(int device, void *handle, void **ret) {
    (void)device;
    Error error;
    AUTO_FREE Listener *listener = malloc(sizeof *listener);
    if (!listener)
        return to_result(error_set_no_memory(&error), &error);
    sessions_lock();
    int r = endpoint_listen(handle, &listener->endpoint, &error);
    sessions_unlock();
    if (r == 0)
        *ret = MOVE(listener);
    return to_result(r, &error);
}

static NcclResult connect_v8(int device, void *handle, void **ret, void **offload) {
    (void)device, (void)offload;
    Error error;
    Endpoint *sender = NULL;
    sessions_lock();
    int r = endpoint_connect(handle, &sender, &error);
    sessions_unlock();
    *ret = sender;
    return to_result(r, &error);
}

static NcclResult accept_sender(void *opaque, void **ret, void **offload) {
    (void)offload;
    Listener *listener = opaque;
    Error error;
    int r = endpoint_accept(listener->endpoint, &error);
    *ret = r > 0 ? MOVE(listener->endpoint) : NULL;
    return to_result(r, &error);
}

/* With GPUDirect, NCCL registers host memory only for the protocol LL. */
static void warn_of_host_memory(const Endpoint *endpoint, size_t size) {
    if (endpoint->is_sender || size <= LL_BUFFER_BYTES ||
        endpoint->session->has_warned_of_host_memory)
        return;
    endpoint->session->has_warned_of_host_memory = true;
    log_warning("NCCL keeps its buffers in host memory, so every message takes extra copies",
                "Set NCCL_NET_GDR_LEVEL=SYS, as 'gdrctl share --nccl' does. On a GPU without "
                "GPUDirect RDMA, NCCL ignores that.");
}

/* NCCL does not tell a plugin which protocols it uses. By now, it has put the settings of its
 * configuration files into the environment. */
static int check_protocols(Error *error) {
    if (!nccl_proto_is_safe(string_or(getenv(NCCL_PROTO_VARIABLE), "")))
        return error_set(error, ERROR_INVALID_ARGUMENT,
                         "Set NCCL_PROTO=" NCCL_PLUGIN_PROTOCOLS
                         " on every rank, as 'gdrctl share --nccl' does.",
                         "NCCL_PROTO is unset, or is not a plain list without LL128" LL128_HARM);
    /* Before 2.24, NCCL gives an operation that has no algorithm left a ring with every protocol.
     * The table of version 8 is the only sign of such an NCCL. */
    if (!has_v11_caller && !nccl_list_allows(string_or(getenv("NCCL_ALGO"), "Ring"), "Ring"))
        return error_set(
            error, ERROR_INVALID_ARGUMENT,
            "Unset NCCL_ALGO, make it a plain list with Ring, or use NCCL 2.28 or later.",
            "NCCL_ALGO leaves out Ring, so an old NCCL may use LL128" LL128_HARM);
    return 0;
}

/* The protocols are checked here because no message has moved yet, and the ends are linked already.
 * So the peer of a rank that is refused learns of it. */
static NcclResult register_memory(void *end, void *data, size_t size, int type, void **ret) {
    const Endpoint *endpoint = end;
    bool is_host = type == NCCL_MEMORY_HOST;
    Error error;
    Memory *memory = NULL;
    sessions_lock();
    if (is_host)
        warn_of_host_memory(endpoint, size);
    int r = check_protocols(&error);
    if (r == 0)
        r = memory_register(endpoint->session, data, size, is_host, &memory, &error);
    sessions_unlock();
    *ret = memory;
    return to_result(r, &error);
}

static NcclResult deregister_memory(void *end, void *memory) {
    (void)end;
    sessions_lock();
    memory_deregister(memory);
    sessions_unlock();
    return NCCL_SUCCESS;
}

/* Messages arrive in order, and receives are never grouped, so tags are not needed. */
static NcclResult send_v8(void *sender, void *data, int size, int tag, void *memory, void **ret) {
    (void)tag;
    *ret = endpoint_post(sender, data, (size_t)size, memory);
    return NCCL_SUCCESS;
}

static NcclResult receive_v8(void *receiver, int count, void **data, int *sizes, int *tags,
                             void **memories, void **ret) {
    (void)tags;
    if (count != 1)
        return NCCL_INVALID_USAGE;
    *ret = endpoint_post(receiver, data[0], (size_t)sizes[0], memories[0]);
    return NCCL_SUCCESS;
}

/* The relay completes a message only once its copy has ended, so there is nothing to flush. */
static NcclResult flush(void *receiver, int count, void **data, int *sizes, void **memories,
                        void **ret) {
    (void)receiver, (void)count, (void)data, (void)sizes, (void)memories;
    *ret = NULL;
    return NCCL_SUCCESS;
}

static NcclResult test(void *request, int *is_done, int *sizes) {
    Error error;
    size_t size = 0;
    int r = request_test(request, &size, &error);
    *is_done = r > 0;
    if (r > 0 && sizes)
        sizes[0] = (int)size;
    /* Before version 2.26, NCCL goes on testing a request that has failed, in a tight loop. */
    Endpoint *endpoint = ((Request *)request)->endpoint;
    if (r < 0 && endpoint->has_logged_failure)
        return result_of(&error);
    endpoint->has_logged_failure |= r < 0;
    return to_result(r, &error);
}

static NcclResult close_endpoint(void *endpoint) {
    sessions_lock();
    endpoint_close(endpoint);
    sessions_unlock();
    return NCCL_SUCCESS;
}

static NcclResult close_listener(void *opaque) {
    AUTO_FREE Listener *listener = opaque;
    return close_endpoint(listener ? listener->endpoint : NULL);
}

#define COMMON_FUNCTIONS                                                                           \
    .name = NCCL_PLUGIN_NET_NAME, .count_devices = count_devices, .accept = accept_sender,         \
    .register_memory = register_memory, .deregister_memory = deregister_memory, .flush = flush,    \
    .test = test, .close_sender = close_endpoint, .close_receiver = close_endpoint,                \
    .close_listener = close_listener

EXPORTED NcclNetV8 ncclNetPlugin_v8 = {
    COMMON_FUNCTIONS,      .init = init_v8,       .get_properties = get_properties_v8,
    .listen = listen_v8,   .connect = connect_v8, .send = send_v8,
    .receive = receive_v8,
};

/* Version 11 gives each communicator a context, which the plugin has no use for. */

static NcclResult init_v11(void **context, uint64_t communicator, void *config, NcclLogger *logger,
                           void *profiler) {
    (void)communicator, (void)config, (void)profiler;
    *context = NULL;
    has_v11_caller = true;
    return init_v8(logger);
}

static NcclResult finalize(void *context) {
    (void)context;
    return NCCL_SUCCESS;
}

static NcclResult get_properties_v11(int device, NcclPropertiesV11 *properties) {
    if (!is_device(device))
        return NCCL_INVALID_USAGE;
    *properties = (NcclPropertiesV11){COMMON_PROPERTIES(device),
                                      .physical_device_count = 1,
                                      .physical_devices = {device},
                                      .max_p2p_bytes = MESSAGE_BYTES_MAX,
                                      .max_collective_bytes = MESSAGE_BYTES_MAX,
                                      .max_multi_request_size = 1};
    return NCCL_SUCCESS;
}

static NcclResult listen_v11(void *context, int device, void *handle, void **ret) {
    (void)context;
    return listen_v8(device, handle, ret);
}

static NcclResult connect_v11(void *context, int device, void *handle, void **ret, void **offload) {
    (void)context;
    return connect_v8(device, handle, ret, offload);
}

static NcclResult send_v11(void *sender, void *data, size_t size, int tag, void *memory,
                           void *profile, void **ret) {
    (void)tag, (void)profile;
    *ret = endpoint_post(sender, data, size, memory);
    return NCCL_SUCCESS;
}

static NcclResult receive_v11(void *receiver, int count, void **data, size_t *sizes, int *tags,
                              void **memories, void **profiles, void **ret) {
    (void)tags, (void)profiles;
    if (count != 1)
        return NCCL_INVALID_USAGE;
    *ret = endpoint_post(receiver, data[0], sizes[0], memories[0]);
    return NCCL_SUCCESS;
}

EXPORTED NcclNetV11 ncclNetPlugin_v11 = {
    COMMON_FUNCTIONS,     .init = init_v11,
    .finalize = finalize, .get_properties = get_properties_v11,
    .listen = listen_v11, .connect = connect_v11,
    .send = send_v11,     .receive = receive_v11,
};
