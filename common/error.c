#include "common/error.h"

#include <stdarg.h>
#include <stdio.h>

static const struct {
    const char *name;
    int number;
    bool is_refusal;
    const char *varlink_name; /* NULL for errors that arise only in a client */
} codes[ERROR_CODE_COUNT] = {
    [ERROR_INVALID_ARGUMENT] = {"invalid-argument", EINVAL, false,
                                "org.varlink.service.InvalidParameter"},
    [ERROR_SYSTEM] = {"system-error", EIO, false, "io.gdrd.common.SystemError"},
    [ERROR_NO_MEMORY] = {"no-memory", ENOMEM, false, "io.gdrd.common.NoMemory"},
    [ERROR_INTERRUPTED] = {"interrupted", EINTR, false, NULL},
    [ERROR_NO_DAEMON] = {"no-daemon", ECONNREFUSED, false, NULL},
    [ERROR_DAEMON_LOST] = {"daemon-lost", ECONNRESET, false, NULL},
    [ERROR_DAEMON_SILENT] = {"daemon-silent", ETIME, false, NULL},
    [ERROR_BAD_MESSAGE] = {"bad-message", EBADMSG, false, "io.gdrd.common.BadMessage"},
    [ERROR_UNKNOWN_METHOD] = {"unknown-method", ENOSYS, false,
                              "org.varlink.service.MethodNotFound"},
    [ERROR_UNKNOWN_INTERFACE] = {"unknown-interface", ENOSYS, false,
                                 "org.varlink.service.InterfaceNotFound"},
    [ERROR_OPERATOR_ONLY] = {"operator-only", EPERM, true, "io.gdrd.common.OperatorOnly"},
    [ERROR_LIMIT_REACHED] = {"limit-reached", EDQUOT, true, "io.gdrd.common.LimitReached"},
    [ERROR_SCAN_FAILED] = {"scan-failed", EIO, false, "io.gdrd.node.ScanFailed"},
    [ERROR_NO_SUCH_GPU] = {"no-such-gpu", ENODEV, true, "io.gdrd.node.NoSuchGpu"},
    [ERROR_BAD_KEY] = {"bad-key", EKEYREJECTED, false, "io.gdrd.broker.BadKey"},
    [ERROR_UNKNOWN_CALLER] = {"unknown-caller", EACCES, true, "io.gdrd.broker.UnknownCaller"},
    [ERROR_NO_SUCH_EXPORT] = {"no-such-export", ENOENT, true, "io.gdrd.broker.NoSuchExport"},
    [ERROR_WAIT_TIMED_OUT] = {"wait-timed-out", ETIMEDOUT, true, "io.gdrd.broker.WaitTimedOut"},
    [ERROR_NAME_TAKEN] = {"name-taken", EEXIST, true, "io.gdrd.broker.NameTaken"},
    [ERROR_SUPERSEDED] = {"superseded", ESTALE, true, "io.gdrd.broker.Superseded"},
    [ERROR_BAD_DESCRIPTOR] = {"bad-descriptor", EBADF, true, "io.gdrd.broker.BadDescriptor"},
    [ERROR_FALSE_CLAIM] = {"false-claim", ERANGE, true, "io.gdrd.broker.FalseClaim"},
    [ERROR_CHECK_FAILED] = {"check-failed", EIO, true, "io.gdrd.broker.CheckFailed"},
    [ERROR_NO_DRIVER] = {"no-driver", ENODEV, true, NULL},
    [ERROR_DRIVER_FAILED] = {"driver-failed", EIO, true, NULL},
    [ERROR_GPU_OUT_OF_MEMORY] = {"gpu-out-of-memory", ENOMEM, true, NULL},
    [ERROR_NOT_SHAREABLE] = {"not-shareable", EOPNOTSUPP, true, NULL},
    [ERROR_WRONG_MEMORY_KIND] = {"wrong-memory-kind", EMEDIUMTYPE, true,
                                 "io.gdrd.broker.WrongMemoryKind"},
    [ERROR_NO_ROUTE] = {"no-route", EHOSTUNREACH, true, NULL},
    [ERROR_CANNOT_REGISTER] = {"cannot-register", EFAULT, true, NULL},
    [ERROR_MEMLOCK_LIMIT] = {"memlock-limit", ENOMEM, true, NULL},
    [ERROR_NO_FABRIC] = {"no-fabric", ENOLINK, true, NULL},
    [ERROR_EXPOSES_MORE] = {"exposes-more", EOVERFLOW, true, NULL},
    [ERROR_COPY_REFUSED] = {"copy-refused", ECANCELED, true, "io.gdrd.broker.CopyRefused"},
    [ERROR_COPY_FAILED] = {"copy-failed", EIO, true, "io.gdrd.broker.CopyFailed"},
    [ERROR_REFUSED] = {"refused", EREMOTEIO, true, NULL},
};

static void error_vformat(Error *error, ErrorCode code, const char *remedy, const char *format,
                          va_list values) PRINTF_LIKE(4, 0);

/* Builds aside, so that the arguments may quote the error that is being replaced. */
static void error_vformat(Error *error, ErrorCode code, const char *remedy, const char *format,
                          va_list values) {
    Error built = {.code = code};
    vsnprintf(built.message, sizeof built.message, format, values);
    snprintf(built.remedy, sizeof built.remedy, "%s", remedy);
    *error = built;
}

void error_format(Error *error, ErrorCode code, const char *remedy, const char *format, ...) {
    va_list values;
    va_start(values, format);
    error_vformat(error, code, remedy, format, values);
    va_end(values);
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

const char *error_code_varlink_name(ErrorCode code) {
    return string_or(codes[code].varlink_name, codes[ERROR_SYSTEM].varlink_name);
}

ErrorCode error_code_from_varlink_name(const char *name) {
    for (int code = 0; code < ERROR_CODE_COUNT; code++)
        if (string_equal(codes[code].varlink_name, name))
            return (ErrorCode)code;
    return ERROR_REFUSED;
}
