#include "proto/varlink/error_reply.h"

#include <stdio.h>

#include "common/errno_name.h"
#include "proto/formats/message.h"
#include "proto/io.gdrd.broker.h"
#include "proto/io.gdrd.common.h"
#include "proto/io.gdrd.node.h"
#include "proto/org.varlink.service.h"

/* The codes that are missing here arise only in a client. */
static const char *const varlink_names[ERROR_CODE_COUNT] = {
    [ERROR_INVALID_ARGUMENT] = ERROR_NAME_INVALID_PARAMETER,
    [ERROR_SYSTEM] = ERROR_NAME_SYSTEM_ERROR,
    [ERROR_NO_MEMORY] = ERROR_NAME_NO_MEMORY,
    [ERROR_BAD_MESSAGE] = ERROR_NAME_BAD_MESSAGE,
    [ERROR_UNKNOWN_METHOD] = ERROR_NAME_METHOD_NOT_FOUND,
    [ERROR_UNKNOWN_INTERFACE] = ERROR_NAME_INTERFACE_NOT_FOUND,
    [ERROR_OPERATOR_ONLY] = ERROR_NAME_OPERATOR_ONLY,
    [ERROR_LIMIT_REACHED] = ERROR_NAME_LIMIT_REACHED,
    [ERROR_SCAN_FAILED] = ERROR_NAME_SCAN_FAILED,
    [ERROR_NO_SUCH_GPU] = ERROR_NAME_NO_SUCH_GPU,
    [ERROR_BAD_KEY] = ERROR_NAME_BAD_KEY,
    [ERROR_UNKNOWN_CALLER] = ERROR_NAME_UNKNOWN_CALLER,
    [ERROR_NO_SUCH_EXPORT] = ERROR_NAME_NO_SUCH_EXPORT,
    [ERROR_WAIT_TIMED_OUT] = ERROR_NAME_WAIT_TIMED_OUT,
    [ERROR_NAME_TAKEN] = ERROR_NAME_NAME_TAKEN,
    [ERROR_SUPERSEDED] = ERROR_NAME_SUPERSEDED,
    [ERROR_BAD_DESCRIPTOR] = ERROR_NAME_BAD_DESCRIPTOR,
    [ERROR_FALSE_CLAIM] = ERROR_NAME_FALSE_CLAIM,
    [ERROR_CHECK_FAILED] = ERROR_NAME_CHECK_FAILED,
    [ERROR_WRONG_MEMORY_KIND] = ERROR_NAME_WRONG_MEMORY_KIND,
    [ERROR_COPY_REFUSED] = ERROR_NAME_COPY_REFUSED,
    [ERROR_COPY_FAILED] = ERROR_NAME_COPY_FAILED,
    [ERROR_READERS_UNKNOWN] = ERROR_NAME_READERS_UNKNOWN,
    [ERROR_READ_ONLY] = ERROR_NAME_READ_ONLY,
};

static ErrorCode code_from_varlink_name(const char *name) {
    for (ErrorCode code = 0; code < ERROR_CODE_COUNT; code++)
        if (string_equal(varlink_names[code], name))
            return code;
    return ERROR_REFUSED;
}

/* Each of Varlink's standard errors has a field that names what it is about. */
static JsonKey subject_key(ErrorCode code) {
    switch (code) {
    case ERROR_INVALID_ARGUMENT:
        return FIELD_PARAMETER;
    case ERROR_UNKNOWN_METHOD:
        return FIELD_METHOD;
    case ERROR_UNKNOWN_INTERFACE:
        return FIELD_INTERFACE;
    default:
        return NO_KEY;
    }
}

void error_reply_write(Writer *writer, const Error *error) {
    writer_begin_reply(writer, string_or(varlink_names[error->code], ERROR_NAME_SYSTEM_ERROR));
    JsonKey subject = subject_key(error->code);
    if (subject.name)
        writer_string(writer, subject, error->parameter);
    writer_string(writer, FIELD_MESSAGE, error->message);
    writer_string(writer, FIELD_REMEDY, error->remedy);
    if (error->code == ERROR_SYSTEM && error->system_errno > 0)
        writer_string(writer, FIELD_ERRNO_NAME, errno_name(error->system_errno));
    writer_end_message(writer);
}

int error_reply_read(const json_object *reply, Error *error) {
    const char *name = field_string(reply, FIELD_ERROR);
    if (!name)
        return 0;
    const json_object *parameters = field(reply, FIELD_PARAMETERS);
    const char *message = string_or(field_string(parameters, FIELD_MESSAGE), name);
    const char *remedy =
        string_or(field_string(parameters, FIELD_REMEDY), "Check that the socket belongs to gdrd.");
    error_format(error, code_from_varlink_name(name), remedy, "%s", message);
    error->system_errno = errno_from_name(field_string(parameters, FIELD_ERRNO_NAME));
    snprintf(error->parameter, sizeof error->parameter, "%s",
             string_or(field_string(parameters, FIELD_PARAMETER), ""));
    return error_result(error);
}
