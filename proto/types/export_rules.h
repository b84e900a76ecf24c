/* The rules for an export and for a space's key. The library applies them to fail early, and
 * gdrd applies them again because it trusts no client. */
#pragma once

#include "common/error.h"

/* Accepts 1 to EXPORT_NAME_BYTES_MAX bytes of UTF-8 without control characters. */
int export_name_check(const char *name, Error *error);
/* Accepts the same, and also the empty string. */
int export_prefix_check(const char *prefix, Error *error);
/* Accepts the same, and NULL for an export without a layout. */
int export_layout_check(const char *layout, Error *error);
/* Fails with ERROR_READ_ONLY, for a copy to that read-only export. */
int export_refuse_write(const char *name, Error *error);
/* `origin` says where the key came from, such as "GDRD_KEY". */
int key_size_check(size_t size, const char *origin, Error *error);
