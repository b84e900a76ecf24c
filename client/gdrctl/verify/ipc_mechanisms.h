/* What the two sides of a trial of the preload do. They make the calls that CUDA's runtime and
 * PyTorch would make, and know nothing of gdrd. preload_trial.h says where they run. */
#pragma once

#include "common/driver/cuda_driver.h"

#define IPC_MECHANISM_COUNT 4

typedef struct {
    const Cuda *cuda;
    CudaDevice device; /* Its primary context is current. */
    int peer;          /* a socket to the other side */
} IpcSide;

typedef int IpcStep(const IpcSide *side, Error *error);

/* The exporter's step sends a handle and returns, and its process keeps all that it has made. The
 * importer's step then opens the handle, and checks what it leads to. */
typedef struct {
    const char *name; /* an IpcMechanism of gdrctl.varlink */
    IpcStep *export_step;
    IpcStep *import_step;
} IpcMechanism;

extern const IpcMechanism ipc_mechanisms[IPC_MECHANISM_COUNT];
