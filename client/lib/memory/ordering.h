/* Waits for the GPU's work on a buffer, before the buffer is published or its memory is unmapped.
 * Unmapping does not wait by itself, and a kernel that loses its memory ends its whole context.
 *
 * Inside the library a stream is a CUDA stream's handle, GDRCLIENT_ALL_STREAMS, or NULL for none.
 *
 * No wait here invalidates the capture of a CUDA graph, on this thread or on another. CUDA forbids
 * most waits during a capture, even for unrelated streams, unless the waiting thread is in the
 * relaxed capture mode. So the thread is put in that mode for the length of the wait. */
#pragma once

#include "client/lib/memory/buffer.h"

/* Translates a caller's stream, for which NULL is the legacy default stream. */
void *stream_from_caller(void *stream);

/* Waits for the work that has been queued on `stream`. It refuses one that is being captured. */
int buffer_wait_for(const gdrclient_buffer *buffer, void *stream, Error *error);
/* Waits for whatever the buffer's release must wait for, which may be nothing. */
void buffer_wait_before_release(const gdrclient_buffer *buffer);
