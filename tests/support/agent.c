/* A workload for tests to steer: it reads a command a line, calls libgdrclient, and answers in
 * JSON. Buffers are kept in numbered slots. Options follow as NAME=VALUE. */
#include <gdrclient.h>
#include <stdio.h>

#include "common/io.h"
#include "proto/writer.h"
#include "tests/support/pattern.h"

#define WORDS_MAX 12
#define SLOT_COUNT 8

static gdrclient *client;
static gdrclient_buffer *slots[SLOT_COUNT];
static gdrclient_options *options;
static gdrclient_error *error;
static Writer reply;
static const char *words[WORDS_MAX];

static long long number(size_t word) {
    return strtoll(string_or(words[word], "0"), NULL, 10);
}

static gdrclient_buffer **slot(void) {
    return &slots[number(1) % SLOT_COUNT];
}

static void set_option(const char *name, const char *value) {
    long long n = strtoll(value, NULL, 10);
    if (string_equal(name, "key"))
        gdrclient_options_set_key(options, value[0] ? value : NULL, strlen(value));
    else if (string_equal(name, "persistent"))
        gdrclient_options_set_persistent(options, n != 0);
    else if (string_equal(name, "exclusive"))
        gdrclient_options_set_exclusive(options, n != 0);
    else if (string_equal(name, "idle_limit"))
        gdrclient_options_set_idle_limit(options, (uint64_t)n);
    else if (string_equal(name, "timeout"))
        gdrclient_options_set_timeout(options, n);
    else if (string_equal(name, "newer_than"))
        gdrclient_options_set_newer_than(options, (uint64_t)n);
    else if (string_equal(name, "generation"))
        gdrclient_options_set_generation(options, (uint64_t)n);
    else if (string_equal(name, "metadata")) {
        AUTO_TEXT content = {0};
        file_read_all(value, GIB, &content);
        gdrclient_options_set_metadata(options, content.data, content.length);
    } else
        abort();
}

static int describe(int result) {
    if (result < 0)
        return result;
    const gdrclient_buffer *buffer = *slot();
    size_t metadata_size = 0;
    const void *metadata = gdrclient_buffer_metadata(buffer, &metadata_size);
    writer_uint(&reply, "size", gdrclient_buffer_size(buffer));
    writer_string(&reply, "gpu", gdrclient_buffer_gpu(buffer));
    int device = gdrclient_buffer_device(buffer);
    writer_optional_uint(&reply, "device", device >= 0, (uint64_t)device);
    writer_uint(&reply, "route", gdrclient_buffer_route(buffer));
    writer_bool(&reply, "rdma_capable", gdrclient_buffer_is_rdma_capable(buffer));
    writer_uint(&reply, "generation", gdrclient_buffer_generation(buffer));
    writer_hex(&reply, "metadata", metadata, metadata_size);
    return 0;
}

static int run_open(void) {
    gdrclient_close(MOVE(client));
    return gdrclient_open(options, &client, &error);
}

static int run_close(void) {
    gdrclient_close(MOVE(client));
    return 0;
}

static int run_alloc(void) {
    return describe(
        gdrclient_alloc(client, (int)number(2), (size_t)number(3), options, slot(), &error));
}

static int run_publish(void) {
    return describe(gdrclient_publish(client, *slot(), words[2], options, &error));
}

static int run_import(void) {
    return describe(gdrclient_import(client, words[2], (int)number(3), options, slot(), &error));
}

static int run_withdraw(void) {
    return gdrclient_withdraw(client, words[1], options, &error);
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
    writer_bool(&reply, "holds", r > 0);
    return r < 0 ? r : 0;
}

static int run_write(void) {
    return gdrclient_buffer_write(*slot(), (size_t)number(2), words[3], strlen(words[3]), &error);
}

static int run_read(void) {
    char bytes[256];
    size_t size = size_min((size_t)number(3), sizeof bytes);
    int r = gdrclient_buffer_read(*slot(), (size_t)number(2), bytes, size, &error);
    writer_hex(&reply, "hex", bytes, r == 0 ? size : 0);
    return r;
}

static int run_context(void) {
    writer_uint(&reply, "context", pattern_current_context(number(1) != 0));
    return 0;
}

static int run_list(void) {
    gdrclient_exports *exports = NULL;
    int r = gdrclient_list(client, &exports, &error);
    writer_begin_object(&reply, "exports");
    for (size_t i = 0; i < gdrclient_exports_count(exports); i++) {
        writer_begin_object(&reply, gdrclient_exports_name(exports, i));
        writer_uint(&reply, "size", gdrclient_exports_size(exports, i));
        writer_string(&reply, "gpu", gdrclient_exports_gpu(exports, i));
        writer_uint(&reply, "generation", gdrclient_exports_generation(exports, i));
        writer_bool(&reply, "persistent", gdrclient_exports_is_persistent(exports, i));
        writer_end_object(&reply);
    }
    writer_end_object(&reply);
    gdrclient_exports_free(exports);
    return r;
}

static int run_gpus(void) {
    gdrclient_gpus *gpus = NULL;
    int r = gdrclient_list_gpus(&gpus, &error);
    writer_begin_object(&reply, "gpus");
    for (size_t i = 0; i < gdrclient_gpus_count(gpus); i++)
        writer_string(&reply, gdrclient_gpus_uuid(gpus, i), gdrclient_gpus_pci(gpus, i));
    writer_end_object(&reply);
    gdrclient_gpus_free(gpus);
    return r;
}

static int run_nics(void) {
    gdrclient_nics *nics = NULL;
    int r = gdrclient_list_nics(client, (int)number(1), &nics, &error);
    writer_begin_object(&reply, "nics");
    for (size_t i = 0; i < gdrclient_nics_count(nics); i++) {
        writer_begin_object(&reply, gdrclient_nics_name(nics, i));
        writer_uint(&reply, "port", gdrclient_nics_port(nics, i));
        writer_string(&reply, "path", gdrclient_nics_path(nics, i));
        writer_string(&reply, "verdict", gdrclient_nics_verdict(nics, i));
        writer_bool(&reply, "dmabuf", gdrclient_nics_has_method(nics, i, "dmabuf"));
        writer_bool(&reply, "peermem", gdrclient_nics_has_method(nics, i, "peermem"));
        writer_end_object(&reply);
    }
    writer_end_object(&reply);
    gdrclient_nics_free(nics);
    return r;
}

static int run_whoami(void) {
    static const char *const kinds[] = {"pid", "ipc", "net", "mnt"};
    writer_uint(&reply, "uid", getuid());
    FOR_EACH_ELEMENT (kind, kinds) {
        char path[32];
        char target[64] = "";
        snprintf(path, sizeof path, "/proc/self/ns/%s", *kind);
        if (readlink(path, target, sizeof target - 1) > 0)
            writer_string(&reply, *kind, target);
    }
    return 0;
}

static int run_command(void) {
#define COMMAND(name)                                                                              \
    { #name, run_##name }
    static const struct {
        const char *name;
        int (*run)(void);
    } commands[] = {COMMAND(open),   COMMAND(close),    COMMAND(alloc),   COMMAND(publish),
                    COMMAND(import), COMMAND(withdraw), COMMAND(release), COMMAND(fill),
                    COMMAND(holds),  COMMAND(write),    COMMAND(read),    COMMAND(context),
                    COMMAND(list),   COMMAND(gpus),     COMMAND(nics),    COMMAND(whoami)};
    FOR_EACH_ELEMENT (command, commands)
        if (string_equal(command->name, words[0]))
            return command->run();
    abort();
}

static void serve_line(char *line) {
    gdrclient_options_new(&options);
    memset(words, 0, sizeof words);
    size_t count = 0;
    for (char *word; count < WORDS_MAX && (word = strsep(&line, " \n"));) {
        const char *name = strsep(&word, "=");
        if (word)
            set_option(name, word);
        else
            words[count++] = name;
    }
    writer_reset(&reply);
    writer_begin_object(&reply, NULL);
    writer_uint(&reply, "errno", (uint64_t)-run_command());
    writer_string(&reply, "code", gdrclient_error_code(error));
    writer_string(&reply, "message", gdrclient_error_message(error));
    writer_string(&reply, "remedy", gdrclient_error_remedy(error));
    writer_end_object(&reply);
    puts(text_string(&reply.text));
    fflush(stdout);
    gdrclient_error_free(MOVE(error));
    gdrclient_options_free(MOVE(options));
}

int main(void) {
    for (char line[1024]; fgets(line, sizeof line, stdin);)
        serve_line(line);
    FOR_EACH_ELEMENT (buffer, slots)
        gdrclient_release(MOVE(*buffer));
    gdrclient_close(MOVE(client));
    writer_release(&reply);
    return 0;
}
