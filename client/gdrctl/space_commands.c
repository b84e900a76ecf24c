/* ls, rm and keygen. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

#include "client/gdrctl/session.h"
#include "client/gdrctl/table.h"
#include "common/hex.h"

#define KEY_RANDOM_BYTES 32
#define CONTAINER_ID_SHOWN 12

/* Container ids are cut as Docker cuts them. */
static const char *shorten_space(Arena *arena, const char *space) {
    const char *id = string_after(space, "container:");
    if (!id)
        return space;
    return arena_printf(arena, "container:%.*s%s", CONTAINER_ID_SHOWN, id,
                        string_or(strchr(id, '@'), ""));
}

static void print_exports(json_object *answer, bool shows_all) {
    AUTO_ARENA arena = {0};
    if (array_length(field(answer, "exports")) == 0) {
        const char *space = shorten_space(&arena, field_string(answer, "space"));
        print_labelled(STYLE_PLAIN, "", 0,
                       space ? arena_printf(&arena, "No exports in the space %s.", space)
                             : "No exports.");
        return;
    }
    Table table =
        shows_all ? TABLE_WITH_HEADER(&arena, "Name", "Size", "Memory", "Lifetime", "Space", "PID")
                  : TABLE_WITH_HEADER(&arena, "Name", "Size", "Memory", "Lifetime");
    FOR_EACH_JSON (export, field(answer, "exports")) {
        table_add(&table, field_string(export, "name"));
        table_add(&table, format_size(&arena, field_uint_or(export, "size", 0)));
        const char *gpu = string_or(field_string(export, "gpu"), "host");
        table_add(&table, shows_all ? arena_printf(&arena, "%.12s", gpu) : gpu);
        table_add(&table, field_is_true(export, "persistent") ? "persistent" : "process");
        if (!shows_all)
            continue;
        uint64_t pid = field_uint_or(field(export, "publisher"), "pid", 0);
        table_add(&table, shorten_space(&arena, field_string(export, "space")));
        table_add(&table, pid > 0 ? arena_printf(&arena, "%" PRIu64, pid) : NULL);
    }
    table_print(&table);
}

int command_ls(const Invocation *invocation, Error *error) {
    bool shows_all = invocation->options[OPTION_ALL] != NULL;
    AUTO_SESSION session = {0};
    AUTO_JSON *answer = NULL;
    int r =
        session_open(&session, invocation, shows_all ? SOCKET_OPERATOR : SOCKET_WORKLOAD, error);
    if (r == 0)
        r = shows_all ? session_ask(&session, "io.gdrd.admin.ListExports", &answer, error)
                      : session_list_exports(&session, &answer, error);
    if (r < 0)
        return r;
    if (invocation->options[OPTION_JSON])
        print_json(answer);
    else
        print_exports(answer, shows_all);
    return EXIT_YES;
}

int command_rm(const Invocation *invocation, Error *error) {
    const char *name = invocation->operands[0];
    AUTO_LIBRARY_SESSION session = {0};
    int r = library_session_open(&session, invocation, error);
    if (r < 0)
        return r;
    r = gdrclient_withdraw(session.client, name, NULL, &session.error);
    if (r == 0 && invocation->options[OPTION_JSON])
        print_json_field("withdrawn", name);
    return library_session_result(&session, r, error);
}

int command_keygen(const Invocation *invocation, Error *error) {
    uint8_t bytes[KEY_RANDOM_BYTES];
    char key[2 * KEY_RANDOM_BYTES + 1];
    if (getrandom(bytes, sizeof bytes, 0) < 0)
        return error_set_errno(error, errno, "get random bytes");
    hex_encode(bytes, sizeof bytes, key);
    if (invocation->options[OPTION_JSON])
        print_json_field("key", key);
    else
        puts(key);
    return EXIT_YES;
}
