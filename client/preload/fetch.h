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
/* The last few tables are kept, because one is opened again for each handle or tensor. `fd` is
 * borrowed. With -1, a failure is kept for a moment. */
void fetch_keep_table(const FileName *name, int fd);
/* Returns a new descriptor, -ENOENT after a recent failure, or else -EAGAIN. */
int fetch_open_kept_table(const char *name);
/* Returns a new descriptor of a table that is kept or can be fetched, or a negative errno. It keeps
 * the outcome, even a failure. */
int fetch_table(const char *name, FetchUrgency urgency, Error *error);
/* Whether fetch_table() has lately returned this file. */
bool fetch_has_table(const char *name);
/* Makes fetch_was_tried() true, without a call to gdrd. */
void fetch_expect_need(void);
/* Whether this process has met a handle whose exporter's files it cannot open by itself. */
bool fetch_was_tried(void);
/* Whether anything has come from gdrd, so that this process has a peer in another container. */
bool fetch_has_succeeded(void);
