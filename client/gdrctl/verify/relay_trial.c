#include "client/gdrctl/verify/relay_trial.h"

#include "client/core/devices.h"
#include "client/gdrctl/verify/trial.h"
#include "common/driver/copy_trial.h"
#include "proto/formats/gdrctl.h"

static int try_copies(const char *const *uuids, CopyTrial *ret, Error *error) {
    AUTO_TEXT both = {0};
    text_printf(&both, "%s,%s", uuids[0], uuids[1]);
    setenv("CUDA_VISIBLE_DEVICES", text_string(&both), true);
    const Cuda *cuda = NULL;
    int r = cuda_get(&cuda, error);
    if (r < 0)
        return r;
    CudaDevice devices[2];
    for (int ordinal = 0; ordinal < 2; ordinal++) {
        r = device_open(cuda, ordinal, &devices[ordinal], error);
        if (r < 0)
            return r;
    }
    return copy_trial_run(cuda, devices[0], devices[1], ret, error);
}

void relay_trial(const void *uuids, Writer *outcome) {
    CopyTrial trial;
    Error error;
    if (try_copies(uuids, &trial, &error) < 0) {
        trial_write_problem(outcome, VALUE_TRIAL_RESULT_UNTRIED, error.message, error.remedy);
    } else if (trial.verdict == COPY_TRIAL_PASSED) {
        trial_write_problem(outcome, VALUE_TRIAL_RESULT_PASSED, trial.finding,
                            "NCCL's plugin can copy straight between these GPUs.");
    } else if (trial.verdict == COPY_TRIAL_LOST_DATA) {
        trial_write_problem(outcome, VALUE_TRIAL_RESULT_FAILED, trial.finding,
                            "Check ACS and the IOMMU on the path between the GPUs.");
    } else {
        trial_write_problem(outcome, VALUE_TRIAL_RESULT_BLOCKED, trial.finding,
                            "NCCL's plugin will go through host memory.");
    }
}
