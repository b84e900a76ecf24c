/* The machine that the stand-in drivers pretend to run on, described by the environment:
 *
 *   STANDIN_GPUS      "UUID PCI [TRAIT]...;..." with the traits no-rdma, no-vmm, no-p2p, exclusive,
 *                     full (no room for a context), c2c (it also has a dma-buf mapping over PCIe),
 *                     time-sliced (device copies wait beside a kernel), bad-p2p (a peer's writes
 *                     are lost), mig=UUID, and minor=N (it needs /dev/nvidiaN)
 *   STANDIN_OPENABLE  the UUIDs of the GPUs whose device nodes this process has (default: all)
 *   STANDIN_IMEX      "running" or "stopped"; without it, the IMEX channels in /dev are ignored
 *   STANDIN_DRIVER    the driver's version
 *   STANDIN_FAULTS    a file that may say "FUNCTION ACTION": hang, crash, slow or an error's number
 */
#pragma once

#include "proto/types/gpu_uuid.h"
#include "proto/types/pci_address.h"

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
    bool is_exclusive;
    bool is_full;
    bool has_c2c;
    bool is_time_sliced;
    bool loses_peer_writes;
} StandinGpu;

typedef struct {
    StandinGpu gpus[STANDIN_GPUS_MAX];
    int count;
    const char *driver;
} Machine;

const Machine *machine_get(void);
/* Applies the action that STANDIN_FAULTS has for `function`. Returns the error that the function
 * should then return, or 0. With "nth N" before the error, only the Nth call fails.
 * The file is read at each call, so a test can change it at any time. */
int machine_fault(const char *function);
