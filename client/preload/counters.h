/* PyTorch's reference counts.
 *
 * PyTorch keeps a shared tensor's memory until its importer has dropped it. The count is in a file
 * that the exporter creates, /dev/shm/torch_PID_RANDOM_SERIAL, and that the importer opens each
 * time it drops a tensor. If the importer cannot, it says nothing, and the exporter never frees
 * anything that it has shared. So the file becomes an offer (offers.h), and an importer that does
 * not find it in its own /dev/shm fetches it.
 *
 * CPU tensors have files with the same kind of name, and are not carried. A file of counts is told
 * from them by its size, and by its process's having shared GPU memory. */
#pragma once

#include <sys/types.h>

#define TORCH_FILE_PREFIX "/torch_"

/* These stand in for shm_open() and shm_unlink() of a name that begins with TORCH_FILE_PREFIX. */
int counters_open(const char *name, int flags, mode_t mode);
int counters_unlink(const char *name);
/* Call this after ftruncate(). It returns `result`. */
int counters_note_size(int result, int fd, off_t size);

/* To share a tensor, one thread exports its memory, makes a file of counts if there is none, and
 * exports an event. A file of an unknown size between those two calls is therefore reported. */
void counters_note_memory_export(void);
void counters_note_event_export(void);
