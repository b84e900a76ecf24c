/* The trial that decides whether the relay may copy straight from one GPU to another.
 *
 * NCCL's kernels spin on the GPU while they wait for data, and the relay that brings it is another
 * process. A copy that the driver gives to a copy engine runs beside such a kernel. A copy that it
 * carries out with a kernel of its own must wait for a time slice, which takes milliseconds. No
 * attribute tells which of the two the driver will do, and MPS changes the answer. So the trial
 * starts a spinning kernel on each GPU, in a context that stands for the rank's, and times copies
 * of several sizes beside it. It also checks that the bytes arrive, since some hosts report peer
 * access and then lose what is written.
 *
 * It takes about half a second, and two contexts on each GPU meanwhile. A kernel ends by itself
 * after two seconds, whatever happens to the caller. */
#pragma once

#include "common/driver/cuda_driver.h"

typedef enum {
    COPY_TRIAL_PASSED,
    COPY_TRIAL_NO_PEER_ACCESS,
    COPY_TRIAL_STALLED,
    COPY_TRIAL_LOST_DATA,
} CopyTrialVerdict;

typedef struct {
    CopyTrialVerdict verdict;
    /* If the trial passed or stalled, these are for the size that the kernel delayed most. */
    size_t size;
    uint64_t alone_us;
    uint64_t beside_kernel_us;
    char finding[160]; /* a clause for people, which gives the reason for the verdict */
} CopyTrial;

/* Tries copies that `from` makes into memory of `to`, which may be the same device. CUDA must have
 * been started. It fails only if the trial could not be held, and keeps the current context. */
int copy_trial_run(const Cuda *cuda, CudaDevice from, CudaDevice to, CopyTrial *ret, Error *error);
/* The same, but it only checks that the bytes arrive. It needs no second context, and never finds
 * a stall. */
int copy_trial_run_untimed(const Cuda *cuda, CudaDevice from, CudaDevice to, CopyTrial *ret,
                           Error *error);
