/* The token, which stands for this process in the handles that it exports.
 *
 * A handle of CUDA's own IPC holds its exporter's pid, and the driver refuses a handle that has the
 * caller's own. Between containers, equal pids are the rule. But the driver does no more with the
 * number than compare it and build a file's name from it. So a handle leaves this process with a
 * random number in that place, which is above every pid.
 *
 * The place is not documented. It is changed only if it does hold the pid, and otherwise the handle
 * goes out as the driver made it.
 *
 * The files that belong to a token are in /dev/shm, with the token in their names. A process in
 * the same container opens them there, and needs no gdrd. */
#pragma once

#include <sys/types.h>

#include "common/base.h"
#include "common/driver/cuda_api.h"

/* The driver's files of events are named by the uid, the pid and a serial, all in hexadecimal. */
#define EVENT_FILE_PREFIX "/cuda.shm."
#define HANDLE_TABLE_PREFIX "/gdrshare."
#define SHM_FOLDER "/dev/shm"
#define FILE_NAME_BYTES 80

/* Makes the token at the first call. */
uint32_t token_get(void);
/* Whether this process has done anything for which it needed a token. */
bool token_exists(void);
bool number_is_token(uint32_t number);
/* Returns 32 random bits. It does not fail or block. */
uint32_t random_number(void);

/* `word` counts 32 bits at a time. */
uint32_t handle_read_word(const CudaIpcHandle *handle, size_t word);
/* Puts the token in place of the pid, and returns whether the token is now there. */
bool token_insert(CudaIpcHandle *handle, size_t word);
/* Gives a handle of this process its pid back, so that the driver refuses it as it always does. */
void token_remove(CudaIpcHandle *handle, size_t word);

/* Creates a file that has the token in its name, as shm_open() does. The driver leaves its files
 * behind, and relies on the next process with that pid to replace them. Since no token comes again,
 * this also removes the files of processes that have ended. A file counts as in use for as long as
 * the returned descriptor, a duplicate or a mapping of it exists. */
int token_create_file(const char *name, int flags, mode_t mode);
