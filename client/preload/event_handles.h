/* Event handles: cuIpcGetEventHandle() and cuIpcOpenEventHandle().
 *
 * The driver keeps a process's shared events in a file, /dev/shm/cuda.shm.UID.PID.SERIAL. A handle
 * holds the pid, the serial and a place in the file. The importer's driver builds the name from
 * those and from its own uid, and so fails with another /dev/shm or another uid.
 *
 * Here the handles carry the token (token.h) in place of the pid, and the file is created under
 * the name that goes with it. So a process in the same container opens it as always, with or
 * without this library and with or without gdrd. The first handle that leaves makes the file an
 * offer (offers.h). An importer that does not find it in its own /dev/shm fetches it, and hands
 * that descriptor to the driver. The events stay the driver's own.
 *
 * The file also has its usual name, as a second link. A handle that keeps its pid, because its
 * layout is not as expected or because the call went past this library, thus works as before. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "common/driver/cuda_api.h"

typedef CudaResult GetEventHandle(CudaIpcHandle *handle, CudaEvent *event);
typedef CudaResult OpenEventHandle(CudaEvent **event, CudaIpcHandle handle);

CudaResult event_handle_get(GetEventHandle *next, CudaIpcHandle *handle, CudaEvent *event);
CudaResult event_handle_open(OpenEventHandle *next, CudaEvent **event, CudaIpcHandle handle);

/* These stand in for shm_open() and shm_unlink() of a name that begins with EVENT_FILE_PREFIX. */
int event_file_open(const char *name, int flags, mode_t mode);
int event_file_unlink(const char *name);
