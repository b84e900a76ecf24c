#include "tests/standin/machine.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>

#include "common/io.h"

#define SLOW_CALL_US 40000

static Machine machine;

static bool node_opens(const char *minor) {
    AUTO_TEXT path = {0};
    text_printf(&path, "/dev/nvidia%s", minor);
    AUTO_CLOSE int fd = open(text_string(&path), O_RDWR | O_CLOEXEC);
    return fd >= 0;
}

static void parse_gpu(char *description) {
    StandinGpu gpu = {.has_rdma = true, .has_vmm = true, .has_p2p = true};
    const char *uuid = strsep(&description, " ");
    if (machine.count == STANDIN_GPUS_MAX || gpu_uuid_parse(uuid, &gpu.uuid) < 0 ||
        pci_address_parse(strsep(&description, " "), &gpu.pci) < 0)
        return;
    const char *openable = getenv("STANDIN_OPENABLE");
    gpu.is_openable = !openable || strstr(openable, uuid);
    gpu.instance = gpu.uuid;
    for (const char *trait; (trait = strsep(&description, " "));) {
        gpu.has_rdma &= !string_equal(trait, "no-rdma");
        gpu.has_vmm &= !string_equal(trait, "no-vmm");
        gpu.has_p2p &= !string_equal(trait, "no-p2p");
        gpu.is_exclusive |= string_equal(trait, "exclusive");
        gpu.is_full |= string_equal(trait, "full");
        gpu.is_time_sliced |= string_equal(trait, "time-sliced");
        gpu.loses_peer_writes |= string_equal(trait, "bad-p2p");
        gpu.has_c2c |= string_equal(trait, "c2c");
        if (string_after(trait, "minor="))
            gpu.is_openable &= node_opens(string_after(trait, "minor="));
        gpu_uuid_parse(string_after(trait, "mig="), &gpu.instance);
    }
    machine.gpus[machine.count++] = gpu;
}

static void parse_machine(void) {
    AUTO_FREE char *copy = strdup(string_or(getenv("STANDIN_GPUS"), ""));
    char *rest = copy;
    machine.driver = string_or(getenv("STANDIN_DRIVER"), "580.00.01");
    for (char *description; (description = strsep(&rest, ";"));)
        parse_gpu(description);
}

const Machine *machine_get(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, parse_machine);
    return &machine;
}

int machine_fault(const char *function) {
    AUTO_TEXT order = {0};
    const char *path = getenv("STANDIN_FAULTS");
    if (!path || file_read_all(path, KIB, &order) < 0)
        return 0;
    const char *action = string_after(string_after(text_string(&order), function), " ");
    while (string_after(action, "hang"))
        pause();
    if (string_after(action, "slow"))
        usleep(SLOW_CALL_US);
    if (string_after(action, "crash"))
        raise(SIGKILL);
    if (string_after(action, "nth ")) {
        static _Atomic long call_count;
        char *rest = NULL;
        action = strtol(string_after(action, "nth "), &rest, 10) == ++call_count ? rest : NULL;
    }
    return action ? (int)strtol(action, NULL, 10) : 0;
}
