/* The stand-in libcuda's streams, as its other files use them.
 *
 * A stream is a queue of work, which a thread of its own runs in order. The thread exists only
 * while there is work, and starts late on purpose, so that a caller who forgets to wait sees stale
 * data. A test can hold a stream up for as long as it likes with cuStreamWaitValue32_v2(), as it
 * can a real one. Work that fails spoils its device's context for good, as a fault on a GPU does.
 *
 * A capture records nothing and makes no graph. It only notices the calls that would spoil it. */
#pragma once

#include "tests/standin/libcuda.h"

typedef struct Stream Stream;

/* A point in a stream, which is reached once `count` pieces of its work have run. */
typedef struct {
    Stream *stream; /* NULL for a point that is always reached */
    uint64_t count;
} StreamPoint;

struct CudaEvent {
    StreamPoint recorded;
    /* An event for use between processes has a place in a file instead; see cuda_ipc.h. */
    struct EventFile *file;
    size_t index;
};

/* Runs on the stream's thread, and may block. */
typedef CudaResult StreamFunction(CudaDevice device, void *data);

/* Queues a call of `function` with a copy of the `size` bytes at `data`. */
CudaResult standin_enqueue(void *stream, StreamFunction *function, const void *data, size_t size);
/* Waits for all streams of the current device, as the calls that free or unpin memory do. */
CudaResult standin_drain(void);
/* Returns the device that runs the stream's work, or -1 for a default stream with no context. */
CudaDevice standin_stream_device(void *stream);
