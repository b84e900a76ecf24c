#include "client/gdrctl/verify/trial.h"

#include <strings.h>

#include "client/gdrctl/json_tree.h"
#include "proto/formats/gdrctl.h"
#include "proto/io.gdrd.node.h"
#include "proto/types/pci_address.h"

void trial_fill_pattern(uint8_t bytes[static TRIAL_BYTES]) {
    for (uint32_t i = 0; i < TRIAL_BYTES; i++)
        bytes[i] = (uint8_t)(i * UINT32_C(2654435761) >> 24 | 1);
}

void trial_write_problem(Writer *outcome, const char *result, const char *message,
                         const char *remedy) {
    writer_string(outcome, FIELD_RESULT, result);
    writer_string(outcome, FIELD_MESSAGE, message);
    writer_string(outcome, FIELD_REMEDY, remedy);
}

void trial_write_error(Writer *outcome, const Error *error) {
    const char *result =
        error->code == ERROR_NO_ROUTE ? VALUE_TRIAL_RESULT_BLOCKED : VALUE_TRIAL_RESULT_FAILED;
    trial_write_problem(outcome, result, error->message, error->remedy);
}

json_object *trial_make_problem(const char *result, const char *message, const char *remedy) {
    json_object *outcome = object_new();
    field_set_string(outcome, FIELD_RESULT, result);
    field_set_string(outcome, FIELD_MESSAGE, message);
    field_set_string(outcome, FIELD_REMEDY, remedy);
    return outcome;
}

json_object *trial_make_crash(void) {
    return trial_make_problem(VALUE_TRIAL_RESULT_FAILED, "the trial hung or crashed",
                              "Look in dmesg for a fault of the GPU.");
}

static bool is_same_uuid(const char *uuid, const char *name) {
    return uuid && strcasecmp(uuid, name) == 0;
}

bool gpu_has_name(const json_object *gpu, const char *name) {
    PciAddress address;
    if (pci_address_parse(name, &address) == 0)
        return field_is(gpu, FIELD_PCI, pci_address_format(address).text);
    FOR_EACH_JSON (instance, field(gpu, FIELD_MIG_INSTANCES))
        if (is_same_uuid(value_string(instance), name))
            return true;
    return is_same_uuid(field_string(gpu, FIELD_UUID), name);
}
