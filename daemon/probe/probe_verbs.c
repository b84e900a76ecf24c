/* Whether each RDMA device opens, and whether it would take a dma-buf. */
#include <infiniband/verbs.h>

#include "common/errno_name.h"
#include "common/shared_library.h"
#include "daemon/probe/answers.h"

/* Loaded rather than linked, so that no provider's code runs while the probe has privilege. */
#define VERBS_FUNCTIONS(F)                                                                         \
    F(ibv_get_device_list, false)                                                                  \
    F(ibv_free_device_list, false)                                                                 \
    F(ibv_open_device, false)                                                                      \
    F(ibv_close_device, false)                                                                     \
    F(ibv_alloc_pd, false)                                                                         \
    F(ibv_dealloc_pd, false)                                                                       \
    F(ibv_reg_dmabuf_mr, true)

typedef struct {
#define VERBS_MEMBER(symbol, optional) __typeof__(symbol) *symbol;
    VERBS_FUNCTIONS(VERBS_MEMBER)
#undef VERBS_MEMBER
} Verbs;

/* Asks for local access only: EFA refuses atomics before it looks at the descriptor. */
static void write_dmabuf_probe(const Verbs *verbs, struct ibv_context *context, Writer *writer) {
    struct ibv_pd *domain = verbs->ibv_reg_dmabuf_mr ? verbs->ibv_alloc_pd(context) : NULL;
    if (!domain)
        return;
    errno = 0;
    if (!verbs->ibv_reg_dmabuf_mr(domain, 0, (size_t)getpagesize(), 0, -1, IBV_ACCESS_LOCAL_WRITE))
        writer_string(writer, "dmabuf_probe", errno_name(errno));
    verbs->ibv_dealloc_pd(domain);
}

static void probe_device(const Verbs *verbs, struct ibv_device *device, Answers *answers) {
    Writer *writer = answers_begin(answers, "nics", device->name);
    struct ibv_context *context = verbs->ibv_open_device(device);
    writer_string(writer, "open", context ? "ok" : errno_name(errno));
    if (context) {
        write_dmabuf_probe(verbs, context, writer);
        verbs->ibv_close_device(context);
    }
    answers_send(answers);
}

int probe_verbs(Answers *answers, Error *error) {
#define VERBS_SYMBOL(symbol, optional) {#symbol, offsetof(Verbs, symbol), optional},
    static const LibrarySymbol symbols[] = {VERBS_FUNCTIONS(VERBS_SYMBOL)};
#undef VERBS_SYMBOL
    Verbs verbs;
    int r =
        shared_library_load("libibverbs.so.1", SEARCH_LOADER_PATH, symbols, ARRAY_LENGTH(symbols),
                            &verbs, "Install rdma-core's libibverbs and its providers.", error);
    if (r < 0)
        return r;

    int count = 0;
    struct ibv_device **devices = verbs.ibv_get_device_list(&count);
    if (!devices)
        return error_set(error, ERROR_DRIVER_FAILED, "Load the ib_uverbs module.",
                         "libibverbs cannot list devices: %s", strerror(errno));
    for (int i = 0; i < count; i++)
        probe_device(&verbs, devices[i], answers);
    verbs.ibv_free_device_list(devices);
    if (!verbs.ibv_reg_dmabuf_mr)
        return error_set(error, ERROR_DRIVER_FAILED, "Install rdma-core 34 or later.",
                         "libibverbs is too old to probe for dma-buf");
    return 0;
}
