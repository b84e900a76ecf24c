/* The settings that the communication libraries will find in this process.
 *
 * NCCL, UCX, NVSHMEM and libfabric also take their variables from configuration files. gdrd must
 * know those, both to judge them and because a variable that it sets would override them. So the
 * files are read here, from the places where each library looks, and sent along with the
 * environment. Where a library is stricter about the syntax, or applies a section only on some
 * CPUs, the line still counts: at worst, gdrd then leaves that library to its defaults. */
#pragma once

#include "proto/varlink/writer.h"

/* Writes the variables into an object that the caller has begun. If `root` is not NULL, the files
 * of the whole system are looked for in that folder instead of in /. */
void environment_write_fields(Writer *writer, const char *root);
/* Writes them as the field "environment". */
void environment_write(Writer *writer, const char *root);
/* Finds the value that NCCL will see for any one variable. Both texts start empty, and `file` stays
 * so unless the value comes from a file. */
void environment_find_nccl(const char *name, Text *value, Text *file);
