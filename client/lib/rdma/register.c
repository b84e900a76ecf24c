/* Registers host or GPU memory with a NIC, and names the cause when that fails.
 *
 * Host memory goes to ibv_reg_mr(). GPU memory has two methods. The first exports the range as a
 * dma-buf and registers that, which needs a recent kernel, rdma-core and NVIDIA's open kernel
 * module but nothing else. The second is peer memory: the device pointer goes to ibv_reg_mr(), and
 * a module such as nvidia_peermem pins it. Support depends on too many parts to predict, so each
 * method is simply tried in that order, unless the options choose one.
 *
 * libibverbs reports a failure as a bare errno whose meaning depends on the method. EFAULT, for
 * example, means a bad address for host memory, but usually a missing module for peer memory. Each
 * method therefore has its own translation, which looks for further evidence only after a failure.
 * If both methods fail, the error gives both causes, since curing either is enough. */
#include <sys/resource.h>

#include "client/lib/errors.h"
#include "client/lib/memory/dmabuf.h"
#include "client/lib/options.h"
#include "common/driver/verbs_driver.h"
#include "proto/types/wire_limits.h"

/* This is the kernel's internal ENOTSUPP, for which libc has no name. NVIDIA's driver returns it
 * when its topology check refuses the NIC. */
#define KERNEL_ENOTSUPP 524
#define READ_ONLY_REMEDY "Register read-only memory with no flag for writing."
#define BAR1_REMEDY                                                                                \
    "Register less at a time; 'nvidia-smi -q -d MEMORY' shows how much of BAR1 is free."

typedef struct {
    const Verbs *verbs;
    const Cuda *cuda; /* NULL for host memory */
    struct ibv_pd *domain;
    void *address;
    size_t size;
    int access;
    struct ibv_mr *region; /* the result */
} Registration;

/* `r` is the negative errno from libibverbs. */
static int refuse(Error *error, int r, const char *cause, const char *remedy) {
    char buffer[128];
    const char *description =
        r == -KERNEL_ENOTSUPP ? "errno 524" : strerror_r(-r, buffer, sizeof buffer);
    error_format(error, ERROR_CANNOT_REGISTER, remedy, "%s (%s)", cause, description);
    error->system_errno = -r;
    return error_result(error);
}

/* Explains an errno that means the same for every method. */
static int refuse_otherwise(Error *error, int r) {
    if (r == -EINVAL || r == -EOPNOTSUPP)
        return refuse(error, r, "the NIC rejects these access flags or this size",
                      "Remote writes need IBV_ACCESS_LOCAL_WRITE too, and EFA has no atomics.");
    return refuse(error, r, "the NIC's driver failed", "Look in dmesg for the reason.");
}

/* Optional access flags, such as relaxed ordering, need the newer call. */
static int register_address(Registration *registration) {
    const Verbs *verbs = registration->verbs;
    void *address = registration->address;
    errno = 0;
    if (verbs->ibv_reg_mr_iova2)
        registration->region =
            verbs->ibv_reg_mr_iova2(registration->domain, address, registration->size,
                                    (uintptr_t)address, (unsigned)registration->access);
    else
        registration->region = verbs->ibv_reg_mr(registration->domain, address, registration->size,
                                                 registration->access);
    return registration->region ? 0 : negative_errno();
}

static int register_host(Registration *registration, Error *error) {
    int r = register_address(registration);
    if (r >= 0)
        return 0;
    struct rlimit limit;
    if ((r == -ENOMEM || r == -EPERM) && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
        limit.rlim_cur != RLIM_INFINITY)
        return error_set(error, ERROR_MEMLOCK_LIMIT,
                         "Raise it: ulimit -l unlimited, Docker's --ulimit memlock=-1, or "
                         "LimitMEMLOCK=infinity on the container runtime.",
                         "%zu more bytes would pass this process's memlock limit of %llu",
                         registration->size, (unsigned long long)limit.rlim_cur);
    if (r == -ENOMEM)
        return refuse(error, r, "the NIC or the host can pin no more pages",
                      "Use huge pages, or register less at a time.");
    if (r == -EFAULT)
        return refuse(error, r, "the range is not mapped, is read-only, or has no pages to pin",
                      "Check the address and size. " READ_ONLY_REMEDY
                      " For a GDRCopy mapping, register the device pointer.");
    return refuse_otherwise(error, r);
}

static int explain_dmabuf_failure(const Registration *registration, int r, Error *error) {
    const Verbs *verbs = registration->verbs;
    if (r == -EPROTONOSUPPORT)
        return refuse(error, r, "the kernel cannot register one",
                      "For dma-buf, boot kernel 5.12 or later.");
    /* The probe registers fd -1, and gets as far as EBADF only where dma-buf is supported. */
    if (r == -EOPNOTSUPP &&
        !string_equal(verbs_probe_dmabuf(verbs, registration->domain->context), "EBADF"))
        return refuse(error, r, "the NIC's provider or kernel driver takes none",
                      "For dma-buf, upgrade rdma-core and the kernel.");
    if (r == -KERNEL_ENOTSUPP)
        return refuse(error, r, "the GPU driver's topology check refuses this NIC",
                      "Use the GPU's own NIC; 'gdrctl doctor' checks ACS and the IOMMU groups.");
    if (r == -ENOMEM)
        return refuse(error, r, "BAR1 has no room for it", BAR1_REMEDY);
    return refuse_otherwise(error, r);
}

static int register_plain_dmabuf(Registration *registration, Error *error) {
    AUTO_CLOSE int fd = -1;
    uint64_t offset = 0;
    int r = dmabuf_export(registration->cuda, registration->address, registration->size, false, &fd,
                          &offset, error);
    if (r < 0)
        return r;
    errno = 0;
    registration->region = registration->verbs->ibv_reg_dmabuf_mr(
        registration->domain, offset, registration->size, (uintptr_t)registration->address, fd,
        registration->access);
    if (!registration->region)
        return explain_dmabuf_failure(registration, negative_errno(), error);
    return 0;
}

/* With Data Direct, a NIC reaches the GPU over a PCIe path of its own. That needs a dma-buf that is
 * mapped over PCIe, and mlx5's own call to register it. The kernel takes only a region that starts
 * on a page, so this one starts where the dma-buf does. */
static int register_data_direct(Registration *registration, Error *error) {
    const Verbs *verbs = registration->verbs;
    char path[PATH_MAX];
    if (!verbs_find_data_direct(verbs, registration->domain->context, path))
        return error_set(error, ERROR_CANNOT_REGISTER,
                         "Data Direct needs a ConnectX-8 or later, Linux 6.12 and rdma-core 54.",
                         "libmlx5 finds no Data Direct function for this NIC");
    AUTO_CLOSE int fd = -1;
    uint64_t offset = 0;
    int r = dmabuf_export(registration->cuda, registration->address, registration->size, true, &fd,
                          &offset, error);
    if (r < 0)
        return r;
    errno = 0;
    registration->region =
        verbs->mlx5dv_reg_dmabuf_mr(registration->domain, 0, offset + registration->size,
                                    (uintptr_t)registration->address - offset, fd,
                                    registration->access, MLX5_ACCESS_DATA_DIRECT);
    if (!registration->region)
        return explain_dmabuf_failure(registration, negative_errno(), error);
    return 0;
}

/* Data Direct is refused for another GPU's NIC, under the kernel's default ACS settings, with
 * on-demand paging, and when BAR1 is full. None of these stands in the way of the ordinary mapping,
 * which goes through the CPU. */
static int register_dmabuf(Registration *registration, Error *error) {
    if (!registration->verbs->ibv_reg_dmabuf_mr)
        return error_set(error, ERROR_CANNOT_REGISTER,
                         "For dma-buf, install rdma-core 34 or later.",
                         "libibverbs is too old for it");
    if (register_data_direct(registration, error) >= 0)
        return 0;
    return register_plain_dmabuf(registration, error);
}

static bool has_peer_memory_module(void) {
    static const char *const modules[] = {"/sys/module/nvidia_peermem", "/sys/module/nv_peer_mem",
                                          "/sys/module/efa_nv_peermem"};
    FOR_EACH_ELEMENT (module, modules)
        if (access(*module, F_OK) == 0)
            return true;
    return false;
}

static int register_peermem(Registration *registration, Error *error) {
    const Cuda *cuda = registration->cuda;
    CudaAddress address = (uintptr_t)registration->address;
    int r = register_address(registration);
    if (r >= 0)
        return 0;
    int is_capable = 1;
    if (r != -EFAULT && r != -ENOMEM)
        return refuse_otherwise(error, r);
    if (r == -EFAULT &&
        cuda->cuPointerGetAttribute(&is_capable, CUDA_POINTER_RDMA_CAPABLE, address) == CUDA_OK &&
        !is_capable)
        return refuse(error, r, "the driver does not mark this mapping as RDMA-capable",
                      "For peer memory, allocate with cudaMalloc(), or with cuMemCreate() and "
                      "gpuDirectRDMACapable.");
    if (r == -EFAULT && !has_peer_memory_module())
        return refuse(error, r, "no peer-memory module is loaded",
                      "For peer memory, load nvidia_peermem (on EFA, efa_nv_peermem).");
    return refuse(error, r,
                  "BAR1 has no room for it, or this NIC's driver does not use peer memory",
                  BAR1_REMEDY);
}

static void note_failure(Text *causes, Text *remedies, const char *method, const Error *error) {
    text_separate(causes, "; ");
    text_printf(causes, "as %s, %s", method, error->message);
    text_separate(remedies, " ");
    text_append(remedies, error->remedy);
}

/* A NIC does not go through the GPU's page tables, so it could write what the mapping forbids. For
 * host memory the kernel makes this check. The pointer's own attribute would answer only for the
 * current context, so every device is asked. Memory from cudaMalloc() gives no answer. */
static bool would_write_read_only(const Registration *registration) {
    const Cuda *cuda = registration->cuda;
    int writes = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    int count = 0;
    if (!(registration->access & writes) || cuda->cuDeviceGetCount(&count) != CUDA_OK)
        return false;
    unsigned long long allowed = 0;
    for (int device = 0; device < count; device++) {
        CudaLocation location = {CUDA_LOCATION_DEVICE, device};
        unsigned long long flags = 0;
        if (cuda->cuMemGetAccess(&flags, &location, (uintptr_t)registration->address) == CUDA_OK)
            allowed |= flags;
    }
    return allowed == CUDA_ACCESS_READ;
}

/* `method` comes in as the caller's choice, and on success tells which one worked. */
static int register_gpu(Registration *registration, gdrclient_method *method, Error *error) {
    if (would_write_read_only(registration))
        return error_set(error, ERROR_CANNOT_REGISTER, READ_ONLY_REMEDY, "the range is read-only");
    if (*method == GDRCLIENT_METHOD_DATA_DIRECT) {
        if (register_data_direct(registration, error) >= 0)
            return 0;
        return error_reword(error, ERROR_CANNOT_REGISTER, error->remedy, "by Data Direct, %s",
                            error->message);
    }
    AUTO_TEXT causes = {0};
    AUTO_TEXT remedies = {0};
    if (*method != GDRCLIENT_METHOD_PEERMEM) {
        if (register_dmabuf(registration, error) >= 0) {
            *method = GDRCLIENT_METHOD_DMABUF;
            return 0;
        }
        note_failure(&causes, &remedies, "a dma-buf", error);
    }
    if (*method != GDRCLIENT_METHOD_DMABUF) {
        if (register_peermem(registration, error) >= 0) {
            *method = GDRCLIENT_METHOD_PEERMEM;
            return 0;
        }
        note_failure(&causes, &remedies, "peer memory", error);
    }
    return error_reword(error, ERROR_CANNOT_REGISTER, text_string(&remedies), "%s",
                        text_string(&causes));
}

static int register_memory(Registration *registration, gdrclient_method *method, Error *error) {
    if (registration->size == 0 || registration->size > EXPORT_BYTES_MAX)
        return error_set_invalid(error, "size", "Give the size of the range.",
                                 "%zu is no size to register", registration->size);
    int r = verbs_get(&registration->verbs, error);
    if (r < 0)
        return r;
    registration->cuda = cuda_owning(registration->address);
    bool is_gpu = registration->cuda != NULL;
    if (*method != GDRCLIENT_METHOD_ANY && is_gpu == (*method == GDRCLIENT_METHOD_HOST))
        return error_set(error, ERROR_WRONG_MEMORY_KIND, "Leave the method unset.",
                         "the method chosen is not for %s memory", is_gpu ? "GPU" : "host");
    if (!is_gpu)
        *method = GDRCLIENT_METHOD_HOST;
    r = is_gpu ? register_gpu(registration, method, error) : register_host(registration, error);
    if (r < 0)
        return error_reword(error, error->code, error->remedy,
                            "cannot register %s memory with %s: %s", is_gpu ? "GPU" : "host",
                            registration->domain->context->device->name, error->message);
    return 0;
}

int gdrclient_register(struct ibv_pd *domain, void *address, size_t size, int access,
                       const gdrclient_options *options, struct ibv_mr **ret,
                       gdrclient_method *ret_method, gdrclient_error **ret_error) {
    if (!domain || !address || !ret)
        return error_deliver_null_argument(ret_error);
    Error error;
    Registration registration = {
        .domain = domain, .address = address, .size = size, .access = access};
    gdrclient_method method = options_or_defaults(options)->method;
    int r = register_memory(&registration, &method, &error);
    if (r >= 0) {
        *ret = registration.region;
        if (ret_method)
            *ret_method = method;
    }
    return error_deliver(r, &error, ret_error);
}
