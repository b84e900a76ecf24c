#include "client/gdrctl/verify/relay_trial.h"

#include "client/core/devices.h"
#include "client/gdrctl/verify/trial.h"
#include "common/driver/copy_trial.h"
#include "proto/formats/gdrctl.h"
#include "proto/formats/relay.h"
#include "proto/io.gdrd.node.h"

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
        if (cuda_has_attribute(cuda, devices[ordinal], CUDA_ATTRIBUTE_COMPUTE_MODE))
            return error_set(error, ERROR_COPY_REFUSED,
                             "NCCL's plugin will fail, because the relay needs a context there. "
                             "'nvidia-smi -c DEFAULT' allows that.",
                             "%s is in exclusive-process or prohibited mode", uuids[ordinal]);
    }
    return copy_trial_run(cuda, devices[0], devices[1], ret, error);
}

/* Returns what NCCL's plugin will do in place of direct copies that work, or NULL. */
static const char *foresee_other_route(const json_object *service, bool has_passed) {
    if (!field(service, FIELD_RELAY_ROUTE))
        return "NCCL's plugin will fail, because this gdrd has no relay. Upgrade it.";
    if (!field_is_true(service, FIELD_COPIES))
        return "NCCL's plugin will fail, because gdrd has AllowCopies = no.";
    if (field_is(service, FIELD_RELAY_ROUTE, VALUE_ROUTE_CHOICE_HOST))
        return "NCCL's plugin will go through host memory, because gdrd has RelayRoute = host.";
    if (has_passed)
        return NULL;
    if (field_is(service, FIELD_RELAY_ROUTE, VALUE_ROUTE_CHOICE_DIRECT))
        return "NCCL's plugin may fail or stall, because gdrd has RelayRoute = direct. Set it to "
               "auto.";
    return "NCCL's plugin will go through host memory.";
}

void relay_trial(const void *context, Writer *outcome) {
    const RelayTrial *relay = context;
    CopyTrial trial;
    Error error;
    if (try_copies(relay->gpus, &trial, &error) < 0) {
        trial_write_problem(outcome,
                            error.code == ERROR_COPY_REFUSED ? VALUE_TRIAL_RESULT_BLOCKED
                                                             : VALUE_TRIAL_RESULT_UNTRIED,
                            error.message, error.remedy);
        return;
    }
    const char *other = foresee_other_route(relay->service, trial.verdict == COPY_TRIAL_PASSED);
    if (trial.verdict == COPY_TRIAL_LOST_DATA)
        trial_write_problem(outcome, VALUE_TRIAL_RESULT_FAILED, trial.finding,
                            "Check ACS and the IOMMU on the path between the GPUs.");
    else if (other)
        trial_write_problem(outcome, VALUE_TRIAL_RESULT_BLOCKED, trial.finding, other);
    else
        trial_write_problem(outcome, VALUE_TRIAL_RESULT_PASSED, trial.finding,
                            "NCCL's plugin can copy straight between these GPUs.");
}
