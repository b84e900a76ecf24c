#include "client/gdrctl/library_session.h"

#include <limits.h>

#include "client/lib/errors.h"
#include "common/number.h"

int library_session_result(LibrarySession *session, int result, Error *error) {
    if (result < 0)
        *error = session->error->error;
    gdrclient_error_free(MOVE(session->error));
    return result;
}

int library_session_open(LibrarySession *session, const Invocation *invocation, Error *error) {
    if (gdrclient_options_new(&session->options) < 0 ||
        gdrclient_options_set_socket(session->options, invocation->options[OPTION_SOCKET]) < 0)
        return error_set_no_memory(error);
    int r = gdrclient_open(session->options, &session->client, &session->error);
    return library_session_result(session, r, error);
}

void library_session_close(LibrarySession *session) {
    gdrclient_release(session->buffer);
    gdrclient_close(session->client);
    gdrclient_options_free(session->options);
}

int invocation_device(const Invocation *invocation, int *device, Error *error) {
    const char *text = invocation->options[OPTION_DEVICE];
    uint64_t ordinal = 0;
    if (text && (invocation->options[OPTION_HOST] || number_parse(text, 10, &ordinal) < 0 ||
                 ordinal > INT_MAX))
        return error_set_invalid(error, "device", "Give either --host, or --device and a number.",
                                 "cannot use --device '%s'", text);
    if (text || invocation->options[OPTION_HOST])
        *device = text ? (int)ordinal : GDRCLIENT_HOST;
    return 0;
}
