/* The machine that the stand-in drivers pretend to run on, described by the environment:
 *
 *   STANDIN_GPUS      "UUID PCI [TRAIT]...;..." with the traits no-rdma, no-vmm, no-p2p, mig=UUID
 *   STANDIN_OPENABLE  the UUIDs of the GPUs whose device nodes this process has (default: all)
 *   STANDIN_FAULTS    a file that may say "FUNCTION hang", "FUNCTION crash" or "FUNCTION NUMBER" */
#pragma once

#include "proto/gpu_uuid.h"
#include "proto/pci_address.h"

#define STANDIN_GPUS_MAX 16
#define STANDIN_GPU_MEMORY (80 * GIB)

typedef struct {
    GpuUuid uuid;
    GpuUuid instance; /* its one MIG instance, or else the same as `uuid` */
    PciAddress pci;
    bool is_openable;
    bool has_rdma;
    bool has_vmm;
    bool has_p2p;
} StandinGpu;

typedef struct {
    StandinGpu gpus[STANDIN_GPUS_MAX];
    int count;
} Machine;

const Machine *machine_get(void);
/* Hangs or crashes if told to. Returns the error to give, or 0. */
int machine_fault(const char *function);
