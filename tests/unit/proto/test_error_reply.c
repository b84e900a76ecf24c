/* Errors on the wire. The names are spelt out here because released clients depend on them. */
#include "proto/varlink/error_reply.h"
#include "tests/support/check.h"

static const struct {
    ErrorCode code;
    const char *name;
    const char *subject; /* the field that a standard error has in addition */
} rows[] = {
    {ERROR_INVALID_ARGUMENT, "org.varlink.service.InvalidParameter", "\"parameter\":\"x\","},
    {ERROR_UNKNOWN_METHOD, "org.varlink.service.MethodNotFound", "\"method\":\"x\","},
    {ERROR_UNKNOWN_INTERFACE, "org.varlink.service.InterfaceNotFound", "\"interface\":\"x\","},
    {ERROR_SYSTEM, "io.gdrd.common.SystemError", ""},
    {ERROR_NO_MEMORY, "io.gdrd.common.NoMemory", ""},
    {ERROR_BAD_MESSAGE, "io.gdrd.common.BadMessage", ""},
    {ERROR_OPERATOR_ONLY, "io.gdrd.common.OperatorOnly", ""},
    {ERROR_LIMIT_REACHED, "io.gdrd.common.LimitReached", ""},
    {ERROR_SCAN_FAILED, "io.gdrd.node.ScanFailed", ""},
    {ERROR_NO_SUCH_GPU, "io.gdrd.node.NoSuchGpu", ""},
    {ERROR_BAD_KEY, "io.gdrd.broker.BadKey", ""},
    {ERROR_UNKNOWN_CALLER, "io.gdrd.broker.UnknownCaller", ""},
    {ERROR_NO_SUCH_EXPORT, "io.gdrd.broker.NoSuchExport", ""},
    {ERROR_WAIT_TIMED_OUT, "io.gdrd.broker.WaitTimedOut", ""},
    {ERROR_NAME_TAKEN, "io.gdrd.broker.NameTaken", ""},
    {ERROR_SUPERSEDED, "io.gdrd.broker.Superseded", ""},
    {ERROR_BAD_DESCRIPTOR, "io.gdrd.broker.BadDescriptor", ""},
    {ERROR_FALSE_CLAIM, "io.gdrd.broker.FalseClaim", ""},
    {ERROR_CHECK_FAILED, "io.gdrd.broker.CheckFailed", ""},
    {ERROR_WRONG_MEMORY_KIND, "io.gdrd.broker.WrongMemoryKind", ""},
    {ERROR_COPY_REFUSED, "io.gdrd.broker.CopyRefused", ""},
    {ERROR_COPY_FAILED, "io.gdrd.broker.CopyFailed", ""},
    {ERROR_READ_ONLY, "io.gdrd.broker.ReadOnly", ""},
    {ERROR_READERS_UNKNOWN, "io.gdrd.broker.ReadersUnknown", ""},
};

static int read_reply(const char *text, Error *error) {
    AUTO_JSON *reply = json_tokener_parse(text);
    assert_non_null(reply);
    return error_reply_read(reply, error);
}

static void each_error_crosses_the_wire_under_its_name(void **state) {
    (void)state;
    FOR_EACH_ELEMENT (row, rows) {
        AUTO_TEXT expected = {0};
        text_printf(
            &expected,
            "{\"error\":\"%s\",\"parameters\":{%s\"message\":\"100%%s\",\"remedy\":\"Act.\"}}",
            row->name, row->subject);
        Error sent = {.code = row->code, .message = "100%s", .remedy = "Act.", .parameter = "x"};
        AUTO_WRITER writer = {0};
        writer_begin_reply(&writer, NULL); /* A method can fail after it has begun its reply. */
        error_reply_write(&writer, &sent);
        assert_string_equal(text_string(&writer.text), text_string(&expected));

        Error received = {0};
        int r = read_reply(text_string(&expected), &received);
        if (r != error_result(&sent) || received.code != sent.code ||
            !string_equal(received.message, sent.message) ||
            !string_equal(received.remedy, sent.remedy))
            fail_msg("%s came back as %s: %s", row->name, error_code_name(received.code),
                     received.message);
    }
}

static void a_code_without_a_name_is_sent_as_a_system_error(void **state) {
    (void)state;
    Error error = {.code = ERROR_NO_DRIVER};
    AUTO_WRITER writer = {0};
    error_reply_write(&writer, &error);
    assert_int_equal(read_reply(text_string(&writer.text), &error), -EIO);
    assert_int_equal(error.code, ERROR_SYSTEM);
}

static void a_system_error_keeps_its_errno(void **state) {
    (void)state;
    static const int numbers[] = {EMFILE, ENFILE, ETOOMANYREFS, EACCES, ENOSPC};
    FOR_EACH_ELEMENT (number, numbers) {
        Error error;
        assert_int_equal(error_set_errno(&error, *number, "act"), -*number);
        assert_int_equal(error_reword(&error, error.code, "Act.", "so %s", error.message),
                         -*number);
        AUTO_WRITER writer = {0};
        error_reply_write(&writer, &error);
        Error received = {0};
        assert_int_equal(read_reply(text_string(&writer.text), &received), -*number);
        assert_int_equal(received.code, ERROR_SYSTEM);
    }
}

static void an_unknown_error_is_a_refusal_that_shows_its_name(void **state) {
    (void)state;
    Error error;
    assert_int_equal(read_reply("{\"error\":\"io.gdrd.broker.Newer\"}", &error), -EREMOTEIO);
    assert_int_equal(error.code, ERROR_REFUSED);
    assert_string_equal(error.message, "io.gdrd.broker.Newer");
    assert_string_not_equal(error.remedy, "");
}

static void an_ordinary_reply_is_no_error(void **state) {
    (void)state;
    Error error;
    assert_int_equal(read_reply("{\"parameters\":{\"error\":\"a.B\"}}", &error), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_error_crosses_the_wire_under_its_name),
        cmocka_unit_test(a_code_without_a_name_is_sent_as_a_system_error),
        cmocka_unit_test(a_system_error_keeps_its_errno),
        cmocka_unit_test(an_unknown_error_is_a_refusal_that_shows_its_name),
        cmocka_unit_test(an_ordinary_reply_is_no_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
