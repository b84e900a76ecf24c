/* The agent is a workload that tests steer. It reads one command on each line, calls libgdrclient,
 * and answers with a line of JSON, which agent.varlink describes.
 *
 * A command is its name and its arguments, as in "import SLOT NAME DEVICE", followed by options as
 * NAME=VALUE. The agent keeps its buffers in numbered slots. It aborts on a command or an option
 * that it does not know, since that is a mistake in the test. */
#include "tests/support/agent.h"

#include <stdio.h>

#include "common/io.h"
#include "tests/support/pattern.h"

Agent agent;

static void set_option(const char *name, const char *value) {
    long long n = strtoll(value, NULL, 10);
    if (string_equal(name, "key"))
        gdrclient_options_set_key(agent.options, value[0] ? value : NULL, strlen(value));
    else if (string_equal(name, "persistent"))
        gdrclient_options_set_persistent(agent.options, n != 0);
    else if (string_equal(name, "exclusive"))
        gdrclient_options_set_exclusive(agent.options, n != 0);
    else if (string_equal(name, "idle_limit"))
        gdrclient_options_set_idle_limit(agent.options, (uint64_t)n);
    else if (string_equal(name, "timeout"))
        gdrclient_options_set_timeout(agent.options, n);
    else if (string_equal(name, "newer_than"))
        gdrclient_options_set_newer_than(agent.options, (uint64_t)n);
    else if (string_equal(name, "generation"))
        gdrclient_options_set_generation(agent.options, (uint64_t)n);
    else if (string_equal(name, "method"))
        gdrclient_options_set_method(agent.options, (gdrclient_method)n);
    else if (string_equal(name, "fabric"))
        gdrclient_options_set_fabric(agent.options, (gdrclient_fabric)n);
    else if (string_equal(name, "route"))
        gdrclient_options_set_route(agent.options, (gdrclient_route)n);
    else if (string_equal(name, "allow_copy"))
        gdrclient_options_set_allow_copy(agent.options, n != 0);
    else if (string_equal(name, "read_only"))
        gdrclient_options_set_read_only(agent.options, n != 0);
    else if (string_equal(name, "layout"))
        gdrclient_options_set_layout(agent.options, value);
    else if (string_equal(name, "expose"))
        gdrclient_options_set_expose_whole_chunks(agent.options, n != 0);
    else if (string_equal(name, "metadata")) {
        AUTO_TEXT content = {0};
        file_read_all(value, GIB, &content);
        gdrclient_options_set_metadata(agent.options, content.data, content.length);
    } else
        abort();
}

int describe(int result) {
    if (result < 0)
        return result;
    const gdrclient_buffer *buffer = *slot();
    size_t metadata_size = 0;
    const void *metadata = gdrclient_buffer_metadata(buffer, &metadata_size);
    writer_uint(&agent.reply, FIELD_SIZE, gdrclient_buffer_size(buffer));
    writer_string(&agent.reply, FIELD_GPU, gdrclient_buffer_gpu(buffer));
    int device = gdrclient_buffer_device(buffer);
    writer_optional_uint(&agent.reply, FIELD_DEVICE, device >= 0, (uint64_t)device);
    writer_string(&agent.reply, FIELD_NOTE, gdrclient_buffer_note(buffer));
    writer_bool(&agent.reply, FIELD_FABRIC, gdrclient_buffer_has_fabric(buffer));
    writer_uint(&agent.reply, FIELD_PATH, gdrclient_buffer_copy_path(buffer));
    writer_uint(&agent.reply, FIELD_EXPOSED, gdrclient_buffer_exposed_size(buffer));
    writer_uint(&agent.reply, FIELD_ROUTE, gdrclient_buffer_route(buffer));
    writer_bool(&agent.reply, FIELD_RDMA_CAPABLE, gdrclient_buffer_is_rdma_capable(buffer));
    writer_uint(&agent.reply, FIELD_GENERATION, gdrclient_buffer_generation(buffer));
    writer_bool(&agent.reply, FIELD_READ_ONLY, gdrclient_buffer_is_read_only(buffer));
    writer_bool(&agent.reply, FIELD_ASLEEP, gdrclient_buffer_is_asleep(buffer));
    writer_hex(&agent.reply, FIELD_METADATA, metadata, metadata_size);
    return 0;
}

static int run_open(void) {
    gdrclient_close(MOVE(agent.client));
    return gdrclient_open(agent.options, &agent.client, &agent.error);
}

static int run_close(void) {
    gdrclient_close(MOVE(agent.client));
    return 0;
}

static int run_alloc(void) {
    return describe(gdrclient_alloc(agent.client, (int)number(2), (size_t)number(3), agent.options,
                                    slot(), &agent.error));
}

static int run_publish(void) {
    return describe(
        gdrclient_publish(agent.client, *slot(), agent.words[2], agent.options, &agent.error));
}

static int run_import(void) {
    return describe(gdrclient_import(agent.client, agent.words[2], (int)number(3), agent.options,
                                     slot(), &agent.error));
}

static int run_withdraw(void) {
    return gdrclient_withdraw(agent.client, agent.words[1], agent.options, &agent.error);
}

static int run_release(void) {
    gdrclient_release(MOVE(*slot()));
    return 0;
}

static int run_fill(void) {
    return pattern_fill(*slot(), (uint64_t)number(2));
}

static int run_holds(void) {
    int r = pattern_matches(*slot(), (uint64_t)number(2));
    writer_bool(&agent.reply, FIELD_HOLDS, r > 0);
    return r < 0 ? r : 0;
}

static int run_write(void) {
    return gdrclient_buffer_write(*slot(), (size_t)number(2), agent.words[3],
                                  strlen(agent.words[3]), &agent.error);
}

static int run_read(void) {
    char bytes[256];
    size_t size = u64_min((size_t)number(3), sizeof bytes);
    int r = gdrclient_buffer_read(*slot(), (size_t)number(2), bytes, size, &agent.error);
    writer_hex(&agent.reply, FIELD_HEX, bytes, r == 0 ? size : 0);
    return r;
}

static int run_context(void) {
    writer_uint(&agent.reply, FIELD_CONTEXT, pattern_current_context(number(1) != 0));
    return 0;
}

static int run_list(void) {
    gdrclient_exports *exports = NULL;
    int r = gdrclient_list(agent.client, &exports, &agent.error);
    writer_begin_object(&agent.reply, FIELD_EXPORTS);
    for (size_t i = 0; i < gdrclient_exports_count(exports); i++) {
        writer_begin_object(&agent.reply, map_key(gdrclient_exports_name(exports, i)));
        writer_uint(&agent.reply, FIELD_SIZE, gdrclient_exports_size(exports, i));
        writer_string(&agent.reply, FIELD_GPU, gdrclient_exports_gpu(exports, i));
        writer_uint(&agent.reply, FIELD_GENERATION, gdrclient_exports_generation(exports, i));
        writer_bool(&agent.reply, FIELD_PERSISTENT, gdrclient_exports_is_persistent(exports, i));
        writer_end_object(&agent.reply);
    }
    writer_end_object(&agent.reply);
    gdrclient_exports_free(exports);
    return r;
}

static int run_gpus(void) {
    gdrclient_gpus *gpus = NULL;
    int r = gdrclient_list_gpus(&gpus, &agent.error);
    writer_begin_object(&agent.reply, FIELD_GPUS);
    for (size_t i = 0; i < gdrclient_gpus_count(gpus); i++)
        writer_string(&agent.reply, map_key(gdrclient_gpus_uuid(gpus, i)),
                      gdrclient_gpus_pci(gpus, i));
    writer_end_object(&agent.reply);
    gdrclient_gpus_free(gpus);
    return r;
}

static int run_check(void) {
    gdrclient_findings *findings = NULL;
    Writer *reply = &agent.reply;
    int r = gdrclient_check(agent.client, &findings, &agent.error);
    writer_begin_array(reply, FIELD_FINDINGS);
    for (size_t i = 0; i < gdrclient_findings_count(findings); i++) {
        const char *text;
        writer_begin_object(reply, NO_KEY);
        writer_string(reply, FIELD_CODE, gdrclient_findings_code(findings, i));
        writer_string(reply, FIELD_SEVERITY, gdrclient_findings_severity(findings, i));
        writer_string(reply, FIELD_SUMMARY, gdrclient_findings_summary(findings, i));
        writer_string(reply, FIELD_REMEDY, gdrclient_findings_remedy(findings, i));
        writer_begin_array(reply, FIELD_SUBJECTS);
        for (size_t n = 0; (text = gdrclient_findings_subject(findings, i, n)); n++)
            writer_string(reply, NO_KEY, text);
        writer_end_array(reply);
        writer_begin_array(reply, FIELD_EVIDENCE);
        for (size_t n = 0; (text = gdrclient_findings_evidence(findings, i, n)); n++)
            writer_string(reply, NO_KEY, text);
        writer_end_array(reply);
        writer_end_object(reply);
    }
    writer_end_array(reply);
    gdrclient_findings_free(findings);
    return r;
}

static int run_nics(void) {
    gdrclient_nics *nics = NULL;
    int r = gdrclient_list_nics(agent.client, (int)number(1), &nics, &agent.error);
    writer_begin_object(&agent.reply, FIELD_NICS);
    for (size_t i = 0; i < gdrclient_nics_count(nics); i++) {
        writer_begin_object(&agent.reply, map_key(gdrclient_nics_name(nics, i)));
        writer_uint(&agent.reply, FIELD_PORT, gdrclient_nics_port(nics, i));
        writer_string(&agent.reply, FIELD_PATH, gdrclient_nics_path(nics, i));
        writer_string(&agent.reply, FIELD_VERDICT, gdrclient_nics_verdict(nics, i));
        writer_bool(&agent.reply, FIELD_DMABUF, gdrclient_nics_has_method(nics, i, "dmabuf"));
        writer_bool(&agent.reply, FIELD_PEERMEM, gdrclient_nics_has_method(nics, i, "peermem"));
        writer_end_object(&agent.reply);
    }
    writer_end_object(&agent.reply);
    gdrclient_nics_free(nics);
    return r;
}

static int run_whoami(void) {
    const JsonKey kinds[] = {FIELD_PID, FIELD_IPC, FIELD_NET, FIELD_MNT};
    writer_uint(&agent.reply, FIELD_UID, getuid());
    FOR_EACH_ELEMENT (kind, kinds) {
        char path[32];
        char target[64] = "";
        snprintf(path, sizeof path, "/proc/self/ns/%s", kind->name);
        if (readlink(path, target, sizeof target - 1) > 0)
            writer_string(&agent.reply, *kind, target);
    }
    return 0;
}

static int run_command(void) {
#define COMMAND(name)                                                                              \
    { #name, run_##name }
    static const struct {
        const char *name;
        int (*run)(void);
    } commands[] = {COMMAND(open),         COMMAND(close),
                    COMMAND(alloc),        COMMAND(publish),
                    COMMAND(import),       COMMAND(withdraw),
                    COMMAND(release),      COMMAND(fill),
                    COMMAND(holds),        COMMAND(write),
                    COMMAND(read),         COMMAND(context),
                    COMMAND(list),         COMMAND(gpus),
                    COMMAND(nics),         COMMAND(whoami),
                    COMMAND(malloc),       COMMAND(register),
                    COMMAND(dmabuf),       COMMAND(check),
                    COMMAND(rdma_write),   COMMAND(vmm),
                    COMMAND(wrap),         COMMAND(copy_from),
                    COMMAND(copy_to),      COMMAND(routes),
                    COMMAND(describe),     COMMAND(import_descriptor),
                    COMMAND(soak),         COMMAND(channel_create),
                    COMMAND(channel_open), COMMAND(channel_finish),
                    COMMAND(channel_free), COMMAND(produce),
                    COMMAND(consume),      COMMAND(hold_stream),
                    COMMAND(fork_idler),   COMMAND(remap),
                    COMMAND(sleep),        COMMAND(load)};
    FOR_EACH_ELEMENT (command, commands)
        if (string_equal(command->name, agent.words[0]))
            return command->run();
    abort();
}

static void serve_line(char *line) {
    gdrclient_options_new(&agent.options);
    memset(agent.words, 0, sizeof agent.words);
    size_t count = 0;
    for (char *word; count < WORDS_MAX && (word = strsep(&line, " \n"));) {
        const char *name = strsep(&word, "=");
        if (word)
            set_option(name, word);
        else
            agent.words[count++] = name;
    }
    writer_reset(&agent.reply);
    writer_begin_object(&agent.reply, NO_KEY);
    writer_uint(&agent.reply, FIELD_ERRNO, (uint64_t)-run_command());
    writer_string(&agent.reply, FIELD_CODE, gdrclient_error_code(agent.error));
    writer_string(&agent.reply, FIELD_MESSAGE, gdrclient_error_message(agent.error));
    writer_string(&agent.reply, FIELD_REMEDY, gdrclient_error_remedy(agent.error));
    writer_end_object(&agent.reply);
    puts(text_string(&agent.reply.text));
    fflush(stdout);
    gdrclient_error_free(MOVE(agent.error));
    gdrclient_options_free(MOVE(agent.options));
}

int main(void) {
    for (char line[1024]; fgets(line, sizeof line, stdin);)
        serve_line(line);
    FOR_EACH_ELEMENT (buffer, agent.slots)
        gdrclient_release(MOVE(*buffer));
    run_channel_free();
    gdrclient_close(MOVE(agent.client));
    writer_release(&agent.reply);
    return 0;
}
