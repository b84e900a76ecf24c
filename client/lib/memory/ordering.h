/* Waits for the GPU's work on a buffer, before the buffer is published or its memory is unmapped.
 * Unmapping does not wait by itself, and a kernel that loses its memory ends its whole context.
 *
 * Inside the library a stream is a CUDA stream's handle, GDRCLIENT_ALL_STREAMS, or NULL for none.
 *
 * stream_wait() never invalidates the capture of a CUDA graph, on this thread or on another. CUDA
 * forbids most waits during a capture, even for unrelated streams, unless the waiting thread is in
 * the relaxed capture mode. So the thread is put in that mode for the length of the wait. */
#pragma once

#include "client/core/devices.h"
#include "client/lib/include/gdrclient.h"

/* Translates a caller's stream, for which NULL is the legacy default stream. */
void *stream_from_caller(void *stream);
/* Waits for the work that has been queued on `stream`, for the sake of memory on `device`, which
 * may be GDRCLIENT_HOST. A stream that is being captured gives ERROR_INVALID_ARGUMENT. */
int stream_wait(const Cuda *cuda, CudaDevice device, void *stream, Error *error);
/* Waits for the device's primary context in the plain way, which does invalidate captures. */
int device_synchronize(const Cuda *cuda, CudaDevice device, Error *error);
