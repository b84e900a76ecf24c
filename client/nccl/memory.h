/* The buffers that NCCL registers, which the relay must be able to reach.
 *
 * For GPU memory, the relay maps the whole allocation. NCCL registers several ranges of one
 * allocation, and some for every peer, so those share one Memory. Host memory cannot be handed to
 * another process. It gets a shadow of the same size in a memfd, and messages are copied between
 * the two. NCCL sends from host memory by the protocol LL, and by every protocol without GPUDirect.
 *
 * The caller holds the sessions' lock to register and deregister. */
#pragma once

#include "client/nccl/session.h"

struct Memory {
    LIST_ENTRY(Memory) entry;
    size_t reference_count;
    Session *session;
    uintptr_t base;
    size_t size;
    uint64_t region;   /* the relay's number for it */
    CudaHandle handle; /* of GPU memory */
    void *shadow;      /* of host memory; otherwise NULL */
};

int memory_register(Session *session, void *data, size_t size, bool is_host, Memory **ret,
                    Error *error);
/* The relay has unmapped the memory when the last reference is gone. */
void memory_deregister(Memory *memory);
