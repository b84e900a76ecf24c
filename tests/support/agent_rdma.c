/* The agent's commands for RDMA. */
#include "client/gdrctl/verify/loopback.h"
#include "tests/support/agent.h"

/* Adds the offset in that word to the slot's buffer, or to `agent.foreign` if the slot is empty. */
static char *address_at(size_t word) {
    char *base = *slot() ? gdrclient_buffer_address(*slot()) : agent.foreign;
    return base + number(word);
}

/* register SLOT OFFSET SIZE [ACCESS TO ADD] [ACCESS TO REMOVE], with the first NIC. */
int run_register(void) {
    const Verbs *verbs = NULL;
    Error absence;
    if (verbs_get(&verbs, &absence) < 0)
        return -ENODEV;
    struct ibv_device **devices = verbs->ibv_get_device_list(NULL);
    struct ibv_context *context = verbs->ibv_open_device(devices[0]);
    struct ibv_pd *domain = verbs->ibv_alloc_pd(context);
    struct ibv_mr *region = NULL;
    gdrclient_method method = GDRCLIENT_METHOD_ANY;
    int r = gdrclient_register(domain, address_at(2), (size_t)number(3),
                               (IBV_ACCESS_LOCAL_WRITE | (int)number(4)) & ~(int)number(5),
                               agent.options, &region, &method, &agent.error);
    writer_uint(&agent.reply, FIELD_METHOD, method);
    writer_uint(&agent.reply, FIELD_SIZE, region ? region->length : 0);
    if (region)
        verbs->ibv_dereg_mr(region);
    verbs->ibv_dealloc_pd(domain);
    verbs->ibv_close_device(context);
    verbs->ibv_free_device_list(devices);
    return r;
}

/* dmabuf SLOT OFFSET SIZE */
int run_dmabuf(void) {
    AUTO_CLOSE int fd = -1;
    uint64_t offset = 0;
    int r = gdrclient_export_dmabuf(address_at(2), (size_t)number(3), &fd, &offset, &agent.error);
    writer_uint(&agent.reply, FIELD_OFFSET, offset);
    writer_uint(&agent.reply, FIELD_SIZE, r == 0 ? (uint64_t)lseek(fd, 0, SEEK_END) : 0);
    return r;
}

static int register_buffer(const Loopback *loopback, gdrclient_buffer *buffer,
                           struct ibv_mr **ret) {
    return gdrclient_register(
        loopback->domain, gdrclient_buffer_address(buffer), gdrclient_buffer_size(buffer),
        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE, NULL, ret, NULL, &agent.error);
}

/* The caller deregisters `regions`, also after a failure. */
static int write_between_slots(Loopback *loopback, struct ibv_mr *regions[static 2]) {
    gdrclient_buffer *from = *slot();
    gdrclient_buffer *to = agent.slots[number(2) % SLOT_COUNT];
    Error error;
    int r = loopback_open(loopback, "rxe0", &error);
    if (r < 0)
        return r;
    r = register_buffer(loopback, from, &regions[0]);
    if (r < 0)
        return r;
    r = register_buffer(loopback, to, &regions[1]);
    if (r < 0)
        return r;
    r = loopback_connect(loopback, 1, (int)number(3), &error);
    if (r < 0)
        return r;
    return loopback_write(loopback, regions[0], gdrclient_buffer_address(from), regions[1],
                          gdrclient_buffer_address(to), 1, &error);
}

/* rdma_write FROM_SLOT TO_SLOT GID_INDEX, through the NIC rxe0. */
int run_rdma_write(void) {
    AUTO(loopback_close) Loopback loopback = {0};
    struct ibv_mr *regions[2] = {0};
    int r = write_between_slots(&loopback, regions);
    FOR_EACH_ELEMENT (region, regions)
        if (*region)
            loopback.verbs->ibv_dereg_mr(*region);
    return r;
}
