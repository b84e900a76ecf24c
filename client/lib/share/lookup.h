/* The two steps of an import that talk to gdrd: looking a name up, and mapping the export's chunks.
 * One lookup can serve an attempt on each route. */
#pragma once

#include "client/lib/client.h"
#include "client/lib/memory/buffer.h"

typedef struct {
    Operation *operation;
    const char *name;
    uint64_t wait_ends_at;     /* or 0 if the import has no timeout */
    Message reply;             /* of Import, with the first chunks */
    const json_object *export; /* within `reply` */
    Hold hold;                 /* until a buffer has mapped the export, and takes it over */
    const MemoryKind *kind;
    GpuUuid gpu; /* that holds the memory */
    int device;  /* to map on: an ordinal or GDRCLIENT_HOST, never GDRCLIENT_ANYWHERE */
    bool source_is_visible;
    bool involves_other_mig;
    bool is_read_only; /* by the wish of the caller or of the publisher */
    bool is_staging;
} Lookup;

/* Asks gdrd for the export, waiting if the options say so, and chooses the device. It borrows
 * `operation` and `name`. The caller releases the lookup even after a failure. */
int lookup_make(Lookup *lookup, Operation *operation, const char *name, int device,
                const gdrclient_options *options, Error *error);
void lookup_release(Lookup *lookup);
/* Maps the export by fd or by fabric handle. If the driver refuses the import or the access, its
 * answer is left in `refusal`, which must start zeroed. This closes the reply's fds as it goes, so
 * the fd route must be tried first. It gives -ESTALE if the export is replaced meanwhile. */
int lookup_map(Lookup *lookup, gdrclient_route route, gdrclient_buffer **ret,
               DriverRefusal *refusal, Error *error);
/* Gives the buffer the export's generation, access, layout and metadata. */
int lookup_describe(Lookup *lookup, gdrclient_buffer *buffer, Error *error);
