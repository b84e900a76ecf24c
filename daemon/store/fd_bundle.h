/* A bundle holds any number of file descriptors and is itself just one.
 *
 * An export can have thousands of chunks. Storing each as an entry would not do: systemd's store
 * slows down as entries are added, it keeps only one entry for one open file, and a crash could
 * leave half of an export. So the descriptors are sent into a Unix datagram socket that nobody
 * reads, and that socket is stored. The next gdrd gets its copies with MSG_PEEK, which leaves them
 * in the queue for the gdrd after that. */
#pragma once

#include <json.h>

#include "common/error.h"
#include "common/text.h"

/* Starts zeroed. Whoever takes a descriptor leaves -1 in its place. */
typedef struct {
    int *fds;
    size_t count;
} FdArray;

/* Borrows the descriptors. Returns the bundle, or a negative errno. */
int fd_bundle_pack(const int *fds, size_t count);
/* Adds copies of the bundle's descriptors to `content`, and leaves the bundle as it is. */
int fd_bundle_peek(int bundle, FdArray *content);
void fd_array_release(FdArray *array);

/* Packs the descriptors behind a memfd that holds `record`, for which `fds[0]` is left free. */
int fd_bundle_pack_with_record(const Text *record, int *fds, size_t count);
/* Peeks at such a bundle and parses its record. It gives NULL for one that is not a JSON object. */
int fd_bundle_peek_with_record(int bundle, FdArray *content, json_object **ret, Error *error);

/* Sends `text` with up to KERNEL_FDS_MAX descriptors, without waiting. */
int datagram_send(int socket, const char *text, const int *fds, size_t count);
