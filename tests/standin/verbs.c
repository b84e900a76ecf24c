/* A stand-in for the calls of libibverbs that the probe makes. STANDIN_NICS lists devices as
 * "NAME=RESULT;...", where RESULT is "closed" or the errno name for a dma-buf registration. Like
 * EFA, they refuse atomics before anything else. */
#include <infiniband/verbs.h>
#include <stdio.h>

#include "common/errno_name.h"
#include "tests/standin/machine.h"

#define DEVICES_MAX 8

static struct {
    struct ibv_device device;
    struct ibv_context context;
    struct ibv_pd domain;
    int result; /* 0 if the device does not open */
} nics[DEVICES_MAX];

#define NIC_OF(pointer) (&nics[((char *)(pointer) - (char *)nics) / (ptrdiff_t)sizeof nics[0]])

struct ibv_device **ibv_get_device_list(int *num_devices) {
    static struct ibv_device *list[DEVICES_MAX + 1];
    AUTO_FREE char *copy = strdup(string_or(getenv("STANDIN_NICS"), ""));
    char *rest = copy;
    int count = 0;
    for (char *item; count < DEVICES_MAX && (item = strsep(&rest, ";")) && item[0]; count++) {
        list[count] = &nics[count].device;
        snprintf(list[count]->name, sizeof list[count]->name, "%s", strsep(&item, "="));
        nics[count].result = errno_from_name(item);
    }
    *num_devices = count;
    return list;
}

void ibv_free_device_list(struct ibv_device **list) {
    (void)list;
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    machine_fault(device->name);
    errno = EPERM;
    return NIC_OF(device)->result != 0 ? &NIC_OF(device)->context : NULL;
}

int ibv_close_device(struct ibv_context *context) {
    (void)context;
    return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
    return &NIC_OF(context)->domain;
}

int ibv_dealloc_pd(struct ibv_pd *pd) {
    (void)pd;
    errno = 0;
    return 0;
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access) {
    (void)offset, (void)length, (void)iova, (void)fd;
    errno = access & IBV_ACCESS_REMOTE_ATOMIC ? EOPNOTSUPP : NIC_OF(pd)->result;
    return NULL;
}
