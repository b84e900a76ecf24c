#include "common/driver/copy_trial.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>

#include "common/clock.h"

#define BUFFER_BYTES (2 * MIB)
#define LARGEST_COPY_BYTES MIB
#define SPIN_LIMIT_MS 2000
#define TIMINGS 7
/* A time slice is about 2 ms, and a copy engine adds only microseconds. */
#define STALL_US 1000
/* This lets the GPU go back to the spinning kernel between two copies. */
#define PAUSE_US 100
/* A busy host can delay all of one round's copies, so a stall counts only if it lasts. */
#define ROUNDS 4
#define ROUND_PAUSE_US 30000

static const size_t copy_sizes[] = {256, 32 * KIB, LARGEST_COPY_BYTES};

/* The kernel sets `state`, and spins until `must_stop` is set or `limit` nanoseconds have passed.
 */
static const char spin_ptx[] = ".version 6.0\n"
                               ".target sm_50\n"
                               ".address_size 64\n"
                               ".visible .entry spin(.param .u64 flags, .param .u64 limit) {\n"
                               "  .reg .pred %p; .reg .b32 %stop; .reg .b64 %flags, %end, %now;\n"
                               "  ld.param.u64 %flags, [flags];\n"
                               "  ld.param.u64 %end, [limit];\n"
                               "  mov.u64 %now, %globaltimer;\n"
                               "  add.u64 %end, %end, %now;\n"
                               "  st.volatile.u32 [%flags], 1;\n"
                               "  membar.sys;\n"
                               "AGAIN:\n"
                               "  ld.volatile.u32 %stop, [%flags+4];\n"
                               "  mov.u64 %now, %globaltimer;\n"
                               "  setp.eq.u32 %p, %stop, 0;\n"
                               "  setp.lt.and.u64 %p, %now, %end, %p;\n"
                               "  @%p bra AGAIN;\n"
                               "  st.volatile.u32 [%flags], 2;\n"
                               "  ret;\n"
                               "}\n";

#define STATE_SPINNING 1

typedef struct {
    _Atomic uint32_t state;
    _Atomic uint32_t must_stop;
} SpinFlags;

/* What the trial holds at the source or the target of the copies. */
typedef struct {
    const Cuda *cuda;
    CudaDevice device;
    CudaContext *context;
    CudaAddress buffer;
    bool is_mapped;
    void *stream;
    CudaContext *spin_context;
    void *spin_kernel;
    SpinFlags *flags;
} Side;

static void stop_spinning(Side *side) {
    const Cuda *cuda = side->cuda;
    if (!side->spin_context)
        return;
    if (side->flags)
        side->flags->must_stop = 1;
    cuda->cuCtxSetCurrent(side->spin_context);
    cuda->cuCtxSynchronize();
    if (side->flags)
        cuda->cuMemFreeHost(MOVE(side->flags));
    cuda->cuCtxSetCurrent(side->context);
    cuda->cuCtxDestroy_v2(MOVE(side->spin_context));
}

static void side_release(Side *side) {
    const Cuda *cuda = side->cuda;
    if (!side->context)
        return;
    stop_spinning(side);
    if (side->stream)
        cuda->cuStreamDestroy_v2(side->stream);
    if (side->is_mapped)
        cuda->cuMemUnmap(side->buffer, BUFFER_BYTES);
    if (side->buffer)
        cuda->cuMemAddressFree(side->buffer, BUFFER_BYTES);
    cuda->cuDevicePrimaryCtxRelease_v2(side->device);
}

static CudaResult grant_access(const Side *side, CudaDevice device) {
    CudaAccess access = {{CUDA_LOCATION_DEVICE, device}, CUDA_ACCESS_READ_WRITE};
    return side->cuda->cuMemSetAccess(side->buffer, BUFFER_BYTES, &access, 1);
}

/* The buffer is of the kind that NCCL registers, since the driver may copy other kinds otherwise.
 */
static CudaResult map_buffer(Side *side) {
    const Cuda *cuda = side->cuda;
    CudaAllocationProperties properties =
        cuda_allocation_properties(side->device, CUDA_HANDLE_POSIX_FD);
    CudaHandle handle = 0;
    CUDA_TRY(cuda->cuMemAddressReserve(&side->buffer, BUFFER_BYTES, 0, 0, 0));
    CUDA_TRY(cuda->cuMemCreate(&handle, BUFFER_BYTES, &properties, 0));
    CudaResult result = cuda->cuMemMap(side->buffer, BUFFER_BYTES, 0, handle, 0);
    cuda->cuMemRelease(handle);
    side->is_mapped = result == CUDA_OK;
    return side->is_mapped ? grant_access(side, side->device) : result;
}

static CudaResult side_open(Side *side, uint8_t content) {
    const Cuda *cuda = side->cuda;
    CudaContext *context = NULL;
    CUDA_TRY(cuda->cuDevicePrimaryCtxRetain(&context, side->device));
    side->context = context;
    CUDA_TRY(cuda->cuCtxSetCurrent(context));
    CUDA_TRY(map_buffer(side));
    CUDA_TRY(cuda->cuStreamCreate(&side->stream, CUDA_STREAM_NON_BLOCKING));
    CUDA_TRY(cuda->cuMemsetD8Async(side->buffer, content, BUFFER_BYTES, side->stream));
    return cuda->cuStreamSynchronize(side->stream);
}

static CudaResult prepare_to_spin(Side *side) {
    const Cuda *cuda = side->cuda;
    CudaContext *context = NULL;
    void *module = NULL;
    void *flags = NULL;
    CUDA_TRY(cuda->cuCtxCreate_v2(&context, 0, side->device));
    CUDA_TRY(cuda->cuCtxPopCurrent_v2(&side->spin_context));
    CUDA_TRY(cuda->cuCtxSetCurrent(context));
    CUDA_TRY(cuda->cuModuleLoadData(&module, spin_ptx));
    CUDA_TRY(cuda->cuModuleGetFunction(&side->spin_kernel, module, "spin"));
    CUDA_TRY(cuda->cuMemHostAlloc(&flags, sizeof(SpinFlags), CUDA_HOST_DEVICE_MAP));
    side->flags = memset(flags, 0, sizeof(SpinFlags));
    return CUDA_OK;
}

static CudaResult start_spinning(Side *side) {
    const Cuda *cuda = side->cuda;
    uint64_t limit_ns = SPIN_LIMIT_MS * UINT64_C(1000000);
    void *arguments[] = {&side->flags, &limit_ns};
    CUDA_TRY(cuda->cuCtxSetCurrent(side->spin_context));
    CUDA_TRY(cuda->cuLaunchKernel(side->spin_kernel, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL));
    for (uint64_t end = now_ms() + SPIN_LIMIT_MS; side->flags->state == 0 && now_ms() < end;)
        usleep(PAUSE_US);
    return side->flags->state == 0 ? CUDA_NOT_READY : CUDA_OK;
}

static int compare_times(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* Gives a time for each size. A busy host only adds time, so this takes the second shortest. */
static CudaResult time_copies(const Side *from, const Side *to, uint64_t *times_us) {
    const Cuda *cuda = from->cuda;
    CUDA_TRY(cuda->cuCtxSetCurrent(from->context));
    FOR_EACH_ELEMENT (size, copy_sizes) {
        uint64_t times[TIMINGS];
        FOR_EACH_ELEMENT (time, times) {
            usleep(PAUSE_US);
            uint64_t start = clock_microseconds(CLOCK_MONOTONIC);
            CUDA_TRY(cuda->cuMemcpyDtoDAsync_v2(to->buffer, from->buffer, *size, from->stream));
            CUDA_TRY(cuda->cuStreamSynchronize(from->stream));
            *time = clock_microseconds(CLOCK_MONOTONIC) - start;
        }
        qsort(times, TIMINGS, sizeof times[0], compare_times);
        *times_us++ = times[1];
    }
    return CUDA_OK;
}

static CudaResult holds_only(const Side *side, uint8_t content, bool *ret) {
    AUTO_FREE uint8_t *bytes = malloc(LARGEST_COPY_BYTES);
    if (!bytes)
        return CUDA_OUT_OF_MEMORY;
    CUDA_TRY(side->cuda->cuCtxSetCurrent(side->context));
    CUDA_TRY(side->cuda->cuMemcpyDtoH_v2(bytes, side->buffer, LARGEST_COPY_BYTES));
    *ret = bytes[0] == content && memcmp(bytes, bytes + 1, LARGEST_COPY_BYTES - 1) == 0;
    return CUDA_OK;
}

static void judge(const uint64_t *alone, const uint64_t *beside, CopyTrial *trial) {
    size_t worst = 0;
    for (size_t i = 1; i < ARRAY_LENGTH(copy_sizes); i++)
        if (beside[i] + alone[worst] > beside[worst] + alone[i])
            worst = i;
    /* A rank's own kernels may have delayed the copies that were timed alone, so the smallest must
     * also be quick in itself. */
    bool has_stalled = beside[worst] > alone[worst] + STALL_US || beside[0] > STALL_US;
    *trial = (CopyTrial){.verdict = has_stalled ? COPY_TRIAL_STALLED : COPY_TRIAL_PASSED,
                         .size = copy_sizes[worst],
                         .alone_us = alone[worst],
                         .beside_kernel_us = beside[worst]};
}

static CudaResult time_beside_kernels(Side *from, Side *to, const uint64_t *alone,
                                      CopyTrial *trial) {
    Side *sides[] = {from, to};
    size_t count = from->device == to->device ? 1 : 2;
    FOR_EACH (side, sides, count)
        CUDA_TRY(prepare_to_spin(*side));
    FOR_EACH (side, sides, count)
        CUDA_TRY(start_spinning(*side));
    for (unsigned round = 1;; round++) {
        uint64_t beside[ARRAY_LENGTH(copy_sizes)];
        CUDA_TRY(time_copies(from, to, beside));
        judge(alone, beside, trial);
        if (trial->verdict == COPY_TRIAL_PASSED || round == ROUNDS)
            break;
        usleep(ROUND_PAUSE_US);
    }
    /* The kernels run out only if the copies were very slow, and later timings then mean nothing.
     */
    if (from->flags->state != STATE_SPINNING)
        trial->verdict = COPY_TRIAL_STALLED;
    /* Freeing in one context may wait for the kernel in the other. */
    FOR_EACH (side, sides, count)
        (*side)->flags->must_stop = 1;
    FOR_EACH (side, sides, count)
        stop_spinning(*side);
    return CUDA_OK;
}

static CudaResult hold_trial(const Cuda *cuda, CudaDevice source, CudaDevice target, bool is_timed,
                             CopyTrial *trial) {
    enum {
        OLD_CONTENT = 0x11,
        NEW_CONTENT = 0xa5
    };
    AUTO(side_release) Side from = {.cuda = cuda, .device = source};
    AUTO(side_release) Side to = {.cuda = cuda, .device = target};
    int has_access = source == target;
    if (!has_access)
        CUDA_TRY(cuda->cuDeviceCanAccessPeer(&has_access, source, target));
    trial->verdict = COPY_TRIAL_NO_PEER_ACCESS;
    if (!has_access)
        return CUDA_OK;
    CUDA_TRY(side_open(&from, NEW_CONTENT));
    CUDA_TRY(side_open(&to, OLD_CONTENT));
    if (grant_access(&to, source) != CUDA_OK)
        return CUDA_OK;

    uint64_t alone[ARRAY_LENGTH(copy_sizes)];
    bool has_arrived = false;
    CUDA_TRY(time_copies(&from, &to, alone));
    CUDA_TRY(holds_only(&to, NEW_CONTENT, &has_arrived));
    trial->verdict = has_arrived ? COPY_TRIAL_PASSED : COPY_TRIAL_LOST_DATA;
    if (!has_arrived || !is_timed)
        return CUDA_OK;
    return time_beside_kernels(&from, &to, alone, trial);
}

static void write_finding(CopyTrial *trial, bool is_timed) {
    if (trial->verdict == COPY_TRIAL_NO_PEER_ACCESS)
        strcpy(trial->finding, "the GPUs have no peer access");
    else if (trial->verdict == COPY_TRIAL_LOST_DATA)
        strcpy(trial->finding, "the GPUs report peer access, but a peer copy lost its data");
    else if (!is_timed)
        strcpy(trial->finding, "a direct copy arrives");
    else
        snprintf(trial->finding, sizeof trial->finding,
                 "a direct copy %s a spinning kernel (%" PRIu64 " us, and %" PRIu64 " us alone)",
                 trial->verdict == COPY_TRIAL_PASSED ? "runs beside" : "waits for",
                 trial->beside_kernel_us, trial->alone_us);
}

static int run(const Cuda *cuda, CudaDevice from, CudaDevice to, bool is_timed, CopyTrial *ret,
               Error *error) {
    CudaContext *callers = NULL;
    cuda->cuCtxGetCurrent(&callers);
    CopyTrial trial = {0};
    CudaResult result = hold_trial(cuda, from, to, is_timed, &trial);
    cuda->cuCtxSetCurrent(callers);
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result,
                              is_timed ? "time a copy beside a spinning kernel"
                                       : "check that a direct copy arrives",
                              error);
    write_finding(&trial, is_timed);
    *ret = trial;
    return 0;
}

int copy_trial_run(const Cuda *cuda, CudaDevice from, CudaDevice to, CopyTrial *ret, Error *error) {
    return run(cuda, from, to, true, ret, error);
}

int copy_trial_run_untimed(const Cuda *cuda, CudaDevice from, CudaDevice to, CopyTrial *ret,
                           Error *error) {
    return run(cuda, from, to, false, ret, error);
}
