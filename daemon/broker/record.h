/* An export as it is stored for a restart: a parcel whose first descriptor is a memfd with a JSON
 * object, which names the others by their index. docs/architecture.md gives the format. */
#pragma once

#include "daemon/broker/export.h"
#include "daemon/broker/parcel.h"

#define RECORD_VERSION 1

/* Returns the parcel, or a negative errno. */
int record_pack(const Export *export);
/* These give NULL for an export whose owner has ended. */
int record_unpack(int parcel, Owners *owners, Export **ret, Error *error);
int record_read(const json_object *record, ParcelContent *content, Owners *owners, Export **ret,
                Error *error);
