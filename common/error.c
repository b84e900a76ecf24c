#include "common/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/utf8.h"

/* The names and errnos are public: programs match on them, so a released row never changes. */
static const struct {
    const char *name;
    int number;
    bool is_refusal;
} codes[ERROR_CODE_COUNT] = {
    [ERROR_INVALID_ARGUMENT] = {"invalid-argument", EINVAL, false},
    [ERROR_SYSTEM] = {"system-error", EIO, false},
    [ERROR_NO_MEMORY] = {"no-memory", ENOMEM, false},
    [ERROR_INTERRUPTED] = {"interrupted", EINTR, false},
    [ERROR_NO_DAEMON] = {"no-daemon", ECONNREFUSED, false},
    [ERROR_DAEMON_LOST] = {"daemon-lost", ECONNRESET, false},
    [ERROR_DAEMON_SILENT] = {"daemon-silent", ETIME, false},
    [ERROR_BAD_MESSAGE] = {"bad-message", EBADMSG, false},
    [ERROR_UNKNOWN_METHOD] = {"unknown-method", ENOSYS, false},
    [ERROR_UNKNOWN_INTERFACE] = {"unknown-interface", ENOSYS, false},
    [ERROR_OPERATOR_ONLY] = {"operator-only", EPERM, true},
    [ERROR_LIMIT_REACHED] = {"limit-reached", EDQUOT, true},
    [ERROR_SCAN_FAILED] = {"scan-failed", EIO, false},
    [ERROR_NO_SUCH_GPU] = {"no-such-gpu", ENODEV, true},
    [ERROR_BAD_KEY] = {"bad-key", EKEYREJECTED, false},
    [ERROR_UNKNOWN_CALLER] = {"unknown-caller", EACCES, true},
    [ERROR_NO_SUCH_EXPORT] = {"no-such-export", ENOENT, true},
    [ERROR_WAIT_TIMED_OUT] = {"wait-timed-out", ETIMEDOUT, true},
    [ERROR_NAME_TAKEN] = {"name-taken", EEXIST, true},
    [ERROR_SUPERSEDED] = {"superseded", ESTALE, true},
    [ERROR_BAD_DESCRIPTOR] = {"bad-descriptor", EBADF, true},
    [ERROR_FALSE_CLAIM] = {"false-claim", ERANGE, true},
    [ERROR_CHECK_FAILED] = {"check-failed", EIO, true},
    [ERROR_NO_DRIVER] = {"no-driver", ENODEV, true},
    [ERROR_DRIVER_FAILED] = {"driver-failed", EIO, true},
    [ERROR_GPU_OUT_OF_MEMORY] = {"gpu-out-of-memory", ENOMEM, true},
    [ERROR_NOT_SHAREABLE] = {"not-shareable", EOPNOTSUPP, true},
    [ERROR_WRONG_MEMORY_KIND] = {"wrong-memory-kind", EMEDIUMTYPE, true},
    [ERROR_NO_ROUTE] = {"no-route", EHOSTUNREACH, true},
    [ERROR_CANNOT_REGISTER] = {"cannot-register", EFAULT, true},
    [ERROR_MEMLOCK_LIMIT] = {"memlock-limit", ENOMEM, true},
    [ERROR_NO_FABRIC] = {"no-fabric", ENOLINK, true},
    [ERROR_EXPOSES_MORE] = {"exposes-more", EOVERFLOW, true},
    [ERROR_COPY_REFUSED] = {"copy-refused", ECANCELED, true},
    [ERROR_COPY_FAILED] = {"copy-failed", EIO, true},
    [ERROR_READ_ONLY] = {"read-only", EROFS, true},
    [ERROR_WRONG_LAYOUT] = {"wrong-layout", EXDEV, true},
    [ERROR_READERS_UNKNOWN] = {"readers-unknown", ENODATA, true},
    [ERROR_PEER_LOST] = {"peer-lost", EOWNERDEAD, true},
    [ERROR_CHANNEL_CLOSED] = {"channel-closed", EPIPE, true},
    [ERROR_REFUSED] = {"refused", EREMOTEIO, true},
};

PRINTF_LIKE(4, 0)
static void fill(Error *error, ErrorCode code, const char *remedy, const char *format,
                 va_list values) {
    /* The arguments may point into `*error`, so it is overwritten only at the end. */
    Error built = {.code = code};
    vsnprintf(built.message, sizeof built.message, format, values);
    snprintf(built.remedy, sizeof built.remedy, "%s", remedy);
    string_make_printable(built.message);
    string_make_printable(built.remedy);
    *error = built;
}

void error_format(Error *error, ErrorCode code, const char *remedy, const char *format, ...) {
    va_list values;
    va_start(values, format);
    fill(error, code, remedy, format, values);
    va_end(values);
}

void error_reformat(Error *error, ErrorCode code, const char *remedy, const char *format, ...) {
    int system_errno = error->system_errno;
    va_list values;
    va_start(values, format);
    fill(error, code, remedy, format, values);
    va_end(values);
    error->system_errno = system_errno;
}

static const char *errno_remedy(int number) {
    switch (number) {
    case ENOMEM:
        return "Free some memory, or raise the memory limit of this process or its container.";
    case EMFILE:
    case ENFILE:
    case ETOOMANYREFS:
        return "Raise the limit on open files (ulimit -n, or LimitNOFILE= in a systemd unit).";
    case EACCES:
    case EPERM:
    case EROFS:
        return "Check the owner and mode of the path, and any SELinux, AppArmor or seccomp rule.";
    case ENOENT:
    case ENOTDIR:
    case EISDIR:
    case ENAMETOOLONG:
        return "Check the path.";
    case ENOSPC:
    case EDQUOT:
        return "Free some space there, or choose another place.";
    default:
        return "Try again; if it persists, look in the kernel log (dmesg) for the reason.";
    }
}

void error_format_errno(Error *error, int number, const char *action_format, ...) {
    char action[512];
    char description[128];
    va_list values;
    va_start(values, action_format);
    vsnprintf(action, sizeof action, action_format, values);
    va_end(values);
    number = abs(number);
    error_format(error, number == ENOMEM ? ERROR_NO_MEMORY : ERROR_SYSTEM, errno_remedy(number),
                 "cannot %s: %s", action, strerror_r(number, description, sizeof description));
    error->system_errno = number;
}

void error_name_parameter(Error *error, const char *parameter) {
    snprintf(error->parameter, sizeof error->parameter, "%s", parameter);
}

int error_code_errno(ErrorCode code) {
    return codes[code].number;
}

const char *error_code_name(ErrorCode code) {
    return codes[code].name;
}

bool error_code_is_refusal(ErrorCode code) {
    return codes[code].is_refusal;
}
