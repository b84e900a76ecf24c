/* The stand-in libcuda's legacy IPC: memory handles, event handles and cuGetProcAddress().
 *
 * The handles and the file of events have driver 580's layouts, and fail where its do:
 *
 *   - A handle with the caller's own pid gives INVALID_CONTEXT, from whichever PID namespace.
 *   - An event gives MAP_FAILED from another /dev/shm, and to another uid.
 *   - A memory handle opens for anybody. Once its memory is freed, it opens whatever is exported
 *     next, because the driver uses the object's number again.
 *   - An event stays pending if its exporter dies.
 *
 * In place of the kernel, a thread of the exporter hands out the memory over a socket. The socket
 * is in the folder $STANDIN_IPC if that is set, which processes in different network namespaces
 * need. $STANDIN_IPC_LAYOUT makes a driver that the preload does not know: "moved" has the pid
 * elsewhere in its handles, and "renamed" has other names for its files. */
#pragma once

#include "tests/standin/cuda_streams.h"

CudaResult cuIpcOpenMemHandle(CudaAddress *address, CudaIpcHandle handle, unsigned flags);
CudaResult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags);
CudaResult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                               int *status);

static inline bool standin_layout_is(const char *name) {
    return string_equal(getenv("STANDIN_IPC_LAYOUT"), name);
}

/* The calls for events come here if the event is for use between processes. */
CudaResult shared_event_create(CudaEvent *event);
void shared_event_destroy(const CudaEvent *event);
CudaResult shared_event_record(const CudaEvent *event, void *stream);
CudaResult shared_event_query(const CudaEvent *event);
CudaResult shared_event_synchronize(const CudaEvent *event);
CudaResult shared_event_await(const CudaEvent *event, void *stream);
