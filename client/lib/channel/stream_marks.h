/* Lets a CUDA stream write words in host memory, each once the stream's earlier work is done.
 *
 * A stream only ever writes here and never waits, so whatever becomes of the process that reads the
 * words, nothing is left pending on the GPU. Each word has an event of its own, which tells this
 * process whether the write has happened without its having to believe the shared memory. */
#pragma once

#include "client/lib/memory/buffer.h"

typedef struct StreamMarks StreamMarks;

/* Pins `size` bytes at `host`, in which there are `count` words to write, for the primary context
 * of the device that `buffer` is mapped on. */
int stream_marks_new(const gdrclient_buffer *buffer, void *host, size_t size, size_t count,
                     StreamMarks **ret, Error *error);
/* Waits for the writes that are under way, and unpins the memory, for which the driver waits for
 * all work in the context. It accepts NULL. */
void stream_marks_free(StreamMarks *marks);

/* Sets `word`, which has the number `index`, once the work that is now on `stream` is done. It
 * fails with ERROR_INVALID_ARGUMENT, having done nothing, if the stream cannot be used. */
int stream_marks_set(StreamMarks *marks, size_t index, _Atomic(uint32_t) *word, uint32_t value,
                     void *stream, Error *error);
/* Fails if the GPU has failed, so that a word which is still to be written never will be. */
int stream_marks_check(StreamMarks *marks, Error *error);
/* Waits until every word has been written, but for no other stream's work. */
int stream_marks_wait(StreamMarks *marks, Error *error);
