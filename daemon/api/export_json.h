/* Writes exports as the types of io.gdrd.broker and io.gdrd.admin. */
#pragma once

#include "daemon/api/api.h"

/* Writes an OwnedExport as an element of an array. */
void export_write_with_owner(const Export *export, Writer *writer);
/* Writes the field `space`, with a key's hash cut short. */
void space_write_name(Writer *writer, const char *space);

/* How many chunks reply_with_chunks() attaches. */
size_t export_chunks_in_reply(const Export *export, size_t first);
/* Each of these writes one field of the reply, and attaches the descriptors that it names. */
void reply_with_export(Call *call, const Export *export);
/* This adds who reads the export and when it expires, as a listing does. */
void reply_with_export_in_use(Call *call, const Export *export);
void reply_with_chunks(Call *call, const Export *export, size_t first);
void reply_with_metadata(Call *call, const Export *export);
/* Writes the field `exports`, with those in the space whose names begin with `prefix`. */
void reply_with_listing(Call *call, const char *space, const char *prefix);
