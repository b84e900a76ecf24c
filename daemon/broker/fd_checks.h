/* Decides which file descriptors the broker accepts from a client.
 *
 * gdrd hands a stored descriptor to other processes, so it must be harmless to hold and to pass on.
 * Two kinds are. One is /dev/nvidiactl, which is how CUDA exports an allocation. The other is a
 * memfd that is sealed against resizing, since an importer would crash if the file shrank under its
 * mapping. Nothing here can block, whatever file a client sends. */
#pragma once

#include <fcntl.h>
#include <sys/types.h>

#include "common/error.h"

#ifndef F_SEAL_FUTURE_WRITE
#define F_SEAL_FUTURE_WRITE 0x0010
#endif

/* Whether a file of this type and device number is /dev/nvidiactl. Any other of the driver's nodes,
 * such as /dev/nvidia0, would give the importer a whole GPU. */
bool device_is_nvidiactl(mode_t mode, unsigned major, unsigned minor);

/* Accepts either kind. Only the driver can tell whether a descriptor really is GPU memory. */
int fd_check_chunk(int fd, Error *error);
/* Accepts a small writable file on a tmpfs, such as /dev/shm, which cannot be sealed. It is never
 * part of an export. Only libgdrshare.so fetches one, for programs that would otherwise share it
 * through a common /dev/shm and trust each other just as much. */
int fd_check_shm_file(int fd, Error *error);
/* Accepts a writable memfd of exactly `size` bytes that nobody can resize or seal further. */
int fd_check_host_chunk(int fd, uint64_t size, Error *error);
/* Accepts a readable memfd of exactly `size` bytes that is sealed against every change. */
int fd_check_metadata(int fd, uint64_t size, Error *error);
