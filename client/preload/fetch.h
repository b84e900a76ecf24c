/* The importer's side of gdrd: getting the files that another container's process offers.
 *
 * Callers look in their own container first, so a process whose peers are all there never comes
 * here. A file that gdrd lacks may be about to arrive, because its exporter is connecting again, so
 * this asks for a little while before it gives up. */
#pragma once

#include "client/preload/token.h"
#include "proto/varlink/stream.h"

typedef enum {
    FETCH_NEEDED,   /* The program's call fails without the file. */
    FETCH_OPTIONAL, /* The program goes on without it, and waits a second at most. */
} FetchUrgency;

typedef struct {
    char text[FILE_NAME_BYTES];
} FileName;

/* Asks for up to CHUNKS_PER_MESSAGE files, and fails unless the first comes. `ret` then has one
 * descriptor for each name, with -1 for those that are missing. */
int fetch_files(const FileName *names, size_t count, FetchUrgency urgency, FdList *ret,
                Error *error);
/* Returns a new descriptor of one file, or a negative errno. The last few files are kept, and so
 * for a moment is a failure, because a table is opened again for each handle or tensor. */
int fetch_table(const char *name, FetchUrgency urgency, Error *error);
/* Whether fetch_table() has lately returned this file. */
bool fetch_has_table(const char *name);
/* Whether this process has met a handle whose file was not in its own container. */
bool fetch_was_tried(void);
/* Whether anything has come from gdrd, so that this process has a peer in another container. */
bool fetch_has_succeeded(void);
