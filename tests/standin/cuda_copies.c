/* The stand-in libcuda's calls that pin host memory, and that read and write memory on a stream.
 *
 * Pinned memory has the same address for the GPU as for the CPU. As with the real driver, a copy
 * from pageable memory has read it when the call returns, and a copy to it has written it. */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/queue.h>

#include "tests/standin/cuda_streams.h"

#define WAIT_POLL_US 100

typedef struct Pinned {
    LIST_ENTRY(Pinned) link;
    CudaAddress address;
    size_t size;
} Pinned;

typedef enum {
    MEMORY_DEVICE,
    MEMORY_PINNED,
    MEMORY_PAGEABLE
} MemoryKind;

typedef struct {
    CudaAddress address;
    MemoryKind kind;
    CudaDevice device; /* whose access counts */
} Place;

typedef struct {
    Place to;
    Place from;
    size_t size;
    char *staged; /* what `from` points at, if the copy owns it */
} Copy;

typedef struct {
    Place place;
    size_t size;
    uint64_t value;
    unsigned flags;
} Wait;

static LIST_HEAD(, Pinned) pinned_ranges;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void unlock(const int *unused) {
    (void)unused;
    pthread_mutex_unlock(&mutex);
}

#define HOLD_LOCK AUTO(unlock) __attribute__((unused)) int held = pthread_mutex_lock(&mutex)

static Pinned *find_overlap(CudaAddress address, size_t size) {
    Pinned *pinned;
    LIST_FOREACH (pinned, &pinned_ranges, link)
        if (address < pinned->address + pinned->size && pinned->address < address + size)
            return pinned;
    return NULL;
}

CudaResult cuMemHostRegister_v2(void *address, size_t size, unsigned flags) {
    (void)flags;
    if (standin_current_device() < 0)
        return CUDA_INVALID_CONTEXT;
    CudaResult fault = machine_fault("cuMemHostRegister");
    if (fault != CUDA_OK)
        return fault;
    HOLD_LOCK;
    if (!address || size == 0)
        return CUDA_INVALID_VALUE;
    if (find_overlap((uintptr_t)address, size))
        return CUDA_ALREADY_REGISTERED;
    Pinned *pinned = malloc(sizeof *pinned);
    if (!pinned)
        return CUDA_OUT_OF_MEMORY;
    *pinned = (Pinned){.address = (uintptr_t)address, .size = size};
    LIST_INSERT_HEAD(&pinned_ranges, pinned, link);
    return CUDA_OK;
}

/* Returns the size that was pinned, or 0. */
static size_t unpin(void *address) {
    HOLD_LOCK;
    AUTO_FREE Pinned *pinned = find_overlap((uintptr_t)address, 1);
    if (!pinned)
        return 0;
    LIST_REMOVE(pinned, link);
    return pinned->size;
}

CudaResult cuMemHostUnregister(void *address) {
    CudaResult result = standin_drain();
    if (result != CUDA_OK)
        return result;
    return unpin(address) > 0 ? CUDA_OK : CUDA_NOT_REGISTERED;
}

CudaResult cuMemHostAlloc(void **address, size_t size, unsigned flags) {
    *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (*address == MAP_FAILED)
        return CUDA_OUT_OF_MEMORY;
    CudaResult result = cuMemHostRegister_v2(*address, size, flags);
    if (result != CUDA_OK)
        munmap(*address, size);
    return result;
}

CudaResult cuMemFreeHost(void *address) {
    cuCtxSynchronize();
    return munmap(address, unpin(address)) == 0 ? CUDA_OK : CUDA_INVALID_VALUE;
}

static Place host_place(CudaAddress address) {
    HOLD_LOCK;
    return (Place){address, find_overlap(address, 1) ? MEMORY_PINNED : MEMORY_PAGEABLE, -1};
}

static Place device_place(CudaAddress address, void *stream) {
    if (host_place(address).kind == MEMORY_PINNED)
        return host_place(address);
    return (Place){address, MEMORY_DEVICE, standin_stream_device(stream)};
}

static Place any_place(CudaAddress address, void *stream) {
    return standin_is_device_memory(address) ? device_place(address, stream) : host_place(address);
}

CudaResult cuMemHostGetDevicePointer_v2(CudaAddress *device, void *host, unsigned flags) {
    if (standin_current_device() < 0)
        return CUDA_INVALID_CONTEXT;
    *device = (uintptr_t)host;
    return flags == 0 && host_place(*device).kind == MEMORY_PINNED ? CUDA_OK : CUDA_INVALID_VALUE;
}

/* Moves a word in one step, after all that came before, since another process may be polling it. */
static void move_bytes(void *to, const void *from, size_t size) {
    bool is_aligned = size > 0 && ((uintptr_t)to | (uintptr_t)from) % size == 0;
    if (size == sizeof(uint64_t) && is_aligned)
        *(_Atomic uint64_t *)to = *(const _Atomic uint64_t *)from;
    else if (size == sizeof(uint32_t) && is_aligned)
        *(_Atomic uint32_t *)to = *(const _Atomic uint32_t *)from;
    else
        memcpy(to, from, size);
}

/* With NULL for `bytes`, it only checks that the memory is there. */
static CudaResult access_place(Place place, size_t offset, void *bytes, size_t size,
                               bool is_write) {
    if (place.kind == MEMORY_DEVICE && place.device < 0)
        return CUDA_INVALID_CONTEXT;
    if (place.kind == MEMORY_DEVICE)
        return standin_access(place.device, place.address + offset, bytes, size, is_write);
    HOLD_LOCK;
    if (place.kind == MEMORY_PINNED && size > 0 &&
        !find_overlap(place.address + offset + size - 1, 1))
        return CUDA_INVALID_VALUE;
    char *host = (char *)(uintptr_t)place.address + offset;
    if (bytes)
        move_bytes(is_write ? host : bytes, is_write ? bytes : host, size);
    return CUDA_OK;
}

static CudaResult run_copy(CudaDevice device, void *data) {
    const Copy *copy = data;
    if (copy->from.kind == MEMORY_DEVICE && copy->to.kind == MEMORY_DEVICE)
        standin_await_time_slice(device);
    uint64_t block[4096];
    CudaResult result = CUDA_OK;
    for (size_t done = 0; result == CUDA_OK && done < copy->size; done += sizeof block) {
        size_t step = u64_min(copy->size - done, sizeof block);
        result = access_place(copy->from, done, block, step, false);
        if (result == CUDA_OK)
            result = access_place(copy->to, done, block, step, true);
    }
    free(copy->staged);
    return result;
}

static CudaResult copy_now(Place to, Place from, size_t size, void *stream) {
    /* A copy that blocks is no danger to another stream's capture. */
    int mode = CUDA_CAPTURE_MODE_RELAXED;
    cuThreadExchangeStreamCaptureMode(&mode);
    CudaResult result = cuStreamSynchronize(stream);
    cuThreadExchangeStreamCaptureMode(&mode);
    return result == CUDA_OK ? run_copy(-1, &(Copy){to, from, size, NULL}) : result;
}

static CudaResult copy_later(Place to, Place from, size_t size, void *stream) {
    if (to.kind == MEMORY_PAGEABLE)
        return copy_now(to, from, size, stream);
    CudaResult result = access_place(from, 0, NULL, size, false);
    if (result == CUDA_OK)
        result = access_place(to, 0, NULL, size, true);
    if (result != CUDA_OK || size == 0)
        return result;
    Copy copy = {to, from, size, NULL};
    if (from.kind == MEMORY_PAGEABLE) {
        copy.staged = malloc(size);
        if (!copy.staged)
            return CUDA_OUT_OF_MEMORY;
        access_place(from, 0, copy.staged, size, false);
        copy.from.address = (uintptr_t)copy.staged;
    }
    result = standin_enqueue(stream, run_copy, &copy, sizeof copy);
    if (result != CUDA_OK)
        free(copy.staged);
    return result;
}

CudaResult cuMemcpyHtoD_v2(CudaAddress to, const void *from, size_t size) {
    return copy_now(device_place(to, NULL), host_place((uintptr_t)from), size, NULL);
}

CudaResult cuMemcpyDtoH_v2(void *to, CudaAddress from, size_t size) {
    return copy_now(host_place((uintptr_t)to), device_place(from, NULL), size, NULL);
}

CudaResult cuMemcpyDtoD_v2(CudaAddress to, CudaAddress from, size_t size) {
    CudaResult fault = machine_fault("cuMemcpyDtoD");
    return fault != CUDA_OK
               ? fault
               : copy_now(device_place(to, NULL), device_place(from, NULL), size, NULL);
}

CudaResult cuMemcpyHtoDAsync_v2(CudaAddress to, const void *from, size_t size, void *stream) {
    CudaResult fault = machine_fault("cuMemcpyHtoDAsync");
    if (fault != CUDA_OK)
        return fault;
    return copy_later(device_place(to, stream), host_place((uintptr_t)from), size, stream);
}

CudaResult cuMemcpyDtoHAsync_v2(void *to, CudaAddress from, size_t size, void *stream) {
    return copy_later(host_place((uintptr_t)to), device_place(from, stream), size, stream);
}

CudaResult cuMemcpyDtoDAsync_v2(CudaAddress to, CudaAddress from, size_t size, void *stream) {
    return copy_later(device_place(to, stream), device_place(from, stream), size, stream);
}

CudaResult cuMemcpyAsync(CudaAddress to, CudaAddress from, size_t size, void *stream) {
    CudaResult fault = machine_fault("cuMemcpyAsync");
    if (fault != CUDA_OK)
        return fault;
    return copy_later(any_place(to, stream), any_place(from, stream), size, stream);
}

static Place place_in_context(CudaAddress address, CudaContext *context) {
    if (cuCtxPushCurrent_v2(context) != CUDA_OK)
        return (Place){address, MEMORY_DEVICE, -1};
    Place place = device_place(address, NULL);
    cuCtxPopCurrent_v2(&context);
    return place;
}

CudaResult cuMemcpyPeerAsync(CudaAddress to, CudaContext *to_context, CudaAddress from,
                             CudaContext *from_context, size_t size, void *stream) {
    return copy_later(place_in_context(to, to_context), place_in_context(from, from_context), size,
                      stream);
}

static Place row_place(const CudaRows *rows, size_t row, void *stream) {
    size_t offset = (rows->y + row) * rows->pitch + rows->x_bytes;
    if (rows->memory_type == CUDA_MEMORY_HOST)
        return host_place((uintptr_t)rows->host + offset);
    return rows->memory_type == CUDA_MEMORY_DEVICE ? device_place(rows->device + offset, stream)
                                                   : any_place(rows->device + offset, stream);
}

CudaResult cuMemcpy2DAsync_v2(const CudaCopy2D *copy, void *stream) {
    if (copy->height > 1 && copy->width_bytes > u64_min(copy->from.pitch, copy->to.pitch))
        return CUDA_INVALID_VALUE;
    CudaResult result = CUDA_OK;
    for (size_t row = 0; result == CUDA_OK && row < copy->height; row++)
        result = copy_later(row_place(&copy->to, row, stream), row_place(&copy->from, row, stream),
                            copy->width_bytes, stream);
    return result;
}

CudaResult cuMemsetD8Async(CudaAddress to, unsigned char value, size_t size, void *stream) {
    AUTO_FREE char *bytes = malloc(size + 1);
    if (!bytes)
        return CUDA_OUT_OF_MEMORY;
    memset(bytes, value, size);
    return copy_later(device_place(to, stream), host_place((uintptr_t)bytes), size, stream);
}

static CudaResult write_value(void *stream, CudaAddress address, const void *value, size_t size) {
    CudaResult fault = machine_fault("cuStreamWriteValue");
    if (fault != CUDA_OK)
        return fault;
    if (address % size != 0)
        return CUDA_INVALID_VALUE;
    Place from = {(uintptr_t)value, MEMORY_PAGEABLE, -1};
    return copy_later(device_place(address, stream), from, size, stream);
}

CudaResult cuStreamWriteValue32_v2(void *stream, CudaAddress address, uint32_t value,
                                   unsigned flags) {
    (void)flags;
    return write_value(stream, address, &value, sizeof value);
}

CudaResult cuStreamWriteValue64_v2(void *stream, CudaAddress address, uint64_t value,
                                   unsigned flags) {
    (void)flags;
    return write_value(stream, address, &value, sizeof value);
}

static CudaResult run_wait(CudaDevice device, void *data) {
    (void)device;
    const Wait *wait = data;
    for (;; usleep(WAIT_POLL_US)) {
        /* Every platform of CUDA is little-endian, so a narrow word lands in the low bits. */
        uint64_t seen = 0;
        CudaResult result = access_place(wait->place, 0, &seen, wait->size, false);
        uint64_t difference = seen - wait->value;
        int64_t lead = wait->size == sizeof(uint32_t) ? (int32_t)difference : (int64_t)difference;
        if (result != CUDA_OK || (wait->flags == CUDA_WAIT_EQUAL ? lead == 0 : lead >= 0))
            return result;
    }
}

static CudaResult wait_value(void *stream, Wait wait) {
    if (wait.place.address % wait.size != 0 || wait.flags > CUDA_WAIT_EQUAL)
        return CUDA_INVALID_VALUE;
    CudaResult result = access_place(wait.place, 0, NULL, wait.size, false);
    return result == CUDA_OK ? standin_enqueue(stream, run_wait, &wait, sizeof wait) : result;
}

CudaResult cuStreamWaitValue32_v2(void *stream, CudaAddress address, uint32_t value,
                                  unsigned flags) {
    return wait_value(stream, (Wait){device_place(address, stream), sizeof value, value, flags});
}

CudaResult cuStreamWaitValue64_v2(void *stream, CudaAddress address, uint64_t value,
                                  unsigned flags) {
    return wait_value(stream, (Wait){device_place(address, stream), sizeof value, value, flags});
}
