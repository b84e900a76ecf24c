/* An error that people read: a stable code, a message that names the cause, and a remedy.
 *
 * A function that takes an `Error *` returns 0 or a negative errno, and has filled the Error
 * whenever it returns a negative one. The function that finds the fault describes it with
 * `return error_set(...)`, and its callers only pass the result on. A message is a lower-case
 * clause without a full stop, so that it can be quoted in another. A remedy is a whole sentence.
 *
 * proto/varlink/error_reply.h carries an Error across a socket. */
#pragma once

#include "common/base.h"

/* Each code needs a row in the table in error.c. */
typedef enum {
    ERROR_INVALID_ARGUMENT,
    ERROR_SYSTEM,
    ERROR_NO_MEMORY,
    ERROR_INTERRUPTED,
    ERROR_NO_DAEMON,
    ERROR_DAEMON_LOST,
    ERROR_DAEMON_SILENT,
    ERROR_BAD_MESSAGE,
    ERROR_UNKNOWN_METHOD,
    ERROR_UNKNOWN_INTERFACE,
    ERROR_OPERATOR_ONLY,
    ERROR_LIMIT_REACHED,
    ERROR_SCAN_FAILED,
    ERROR_NO_SUCH_GPU,
    ERROR_BAD_KEY,
    ERROR_UNKNOWN_CALLER,
    ERROR_NO_SUCH_EXPORT,
    ERROR_WAIT_TIMED_OUT,
    ERROR_NAME_TAKEN,
    ERROR_SUPERSEDED,
    ERROR_BAD_DESCRIPTOR,
    ERROR_FALSE_CLAIM,
    ERROR_CHECK_FAILED,
    ERROR_NO_DRIVER,
    ERROR_DRIVER_FAILED,
    ERROR_GPU_OUT_OF_MEMORY,
    ERROR_NOT_SHAREABLE,
    ERROR_WRONG_MEMORY_KIND,
    ERROR_NO_ROUTE,
    ERROR_CANNOT_REGISTER,
    ERROR_MEMLOCK_LIMIT,
    ERROR_NO_FABRIC,
    ERROR_EXPOSES_MORE,
    ERROR_COPY_REFUSED,
    ERROR_COPY_FAILED,
    ERROR_READ_ONLY,
    ERROR_WRONG_LAYOUT,
    ERROR_READERS_UNKNOWN,
    ERROR_PEER_LOST,
    ERROR_CHANNEL_CLOSED,
    ERROR_REFUSED, /* A newer gdrd gave a reason that this version does not know. */
    ERROR_CODE_COUNT,
} ErrorCode;

/* Its size is fixed so that reporting a failure needs no allocation. Longer text is cut short. */
typedef struct {
    ErrorCode code;
    int system_errno; /* positive, of the system call that failed; or 0 */
    char message[768];
    char remedy[512];
    char parameter[64]; /* the parameter, method or interface at fault; or empty */
} Error;

/* Replaces `*error`. The arguments may point into it, to quote its previous message or remedy.
 * What is not printable becomes '?', since a message may quote a tenant and is shown to people. */
void error_format(Error *error, ErrorCode code, const char *remedy, const char *format, ...)
    PRINTF_LIKE(4, 5);
/* Does the same to an error that is already filled, and keeps its `system_errno`. */
void error_reformat(Error *error, ErrorCode code, const char *remedy, const char *format, ...)
    PRINTF_LIKE(4, 5);
/* Describes a failed system call as "cannot <action>: <strerror>". `number` is an errno of either
 * sign, and selects the code and the remedy. */
void error_format_errno(Error *error, int number, const char *action_format, ...) PRINTF_LIKE(3, 4);
/* Call this after error_format(), which clears the name. */
void error_name_parameter(Error *error, const char *parameter);

/* Whether a negative errno means that memory or file descriptors ran out. That is no fault of the
 * path or peer that the failed call named. */
static inline bool errno_is_shortage(int r) {
    return r == -ENOMEM || r == -EMFILE || r == -ENFILE;
}

/* Returns a positive errno. */
int error_code_errno(ErrorCode code);
/* Returns the public name, such as "no-such-export". */
const char *error_code_name(ErrorCode code);
/* A refusal is the answer "no" to a valid request, for which gdrctl exits with 1. Any other error
 * means that the request could not be made or answered, and gdrctl exits with 2. */
bool error_code_is_refusal(ErrorCode code);

/* Returns the error's negative errno, which for ERROR_SYSTEM is that of the system call. That can
 * be any errno, so tell errors apart by their code. The comparison shows static analysis that the
 * result is negative. */
static inline int error_result(const Error *error) {
    bool has_own = error->code == ERROR_SYSTEM && error->system_errno > 0;
    int r = has_own ? -error->system_errno : -error_code_errno(error->code);
    return r < 0 ? r : -EIO;
}

/* These fill `error` like the functions above, and evaluate to its negative errno. */
#define error_set(error, ...) (error_format(error, __VA_ARGS__), error_result(error))
#define error_reword(error, ...) (error_reformat(error, __VA_ARGS__), error_result(error))
#define error_set_errno(error, ...) (error_format_errno(error, __VA_ARGS__), error_result(error))
#define error_set_no_memory(error) error_set_errno(error, ENOMEM, "allocate memory")
#define error_set_invalid(error, parameter, ...)                                                   \
    (error_format(error, ERROR_INVALID_ARGUMENT, __VA_ARGS__),                                     \
     error_name_parameter(error, parameter), error_result(error))
