/* The state and the helpers that the agent's commands share. agent.c describes the agent. */
#pragma once

#include <gdrclient.h>

#include "proto/varlink/writer.h"
#include "tests/agent_keys.h"

#define WORDS_MAX 12
#define SLOT_COUNT 16

typedef struct {
    gdrclient *client;
    gdrclient_buffer *slots[SLOT_COUNT];
    char *foreign; /* memory that the library did not allocate */
    /* The rest belongs to the command under way. */
    const char *words[WORDS_MAX];
    gdrclient_options *options;
    gdrclient_error *error;
    Writer reply;
} Agent;

extern Agent agent;

/* Returns that word of the command as a number, or 0 if it is missing. */
static inline long long number(size_t word) {
    return strtoll(string_or(agent.words[word], "0"), NULL, 10);
}

/* Returns the slot that the command's first argument names. */
static inline gdrclient_buffer **slot(void) {
    return &agent.slots[number(1) % SLOT_COUNT];
}

/* Adds the slot's buffer to the reply, unless `result` is an error. Returns `result`. */
int describe(int result);

int run_vmm(void);
int run_wrap(void);
int run_copy_from(void);
int run_copy_to(void);
int run_routes(void);
int run_describe(void);
int run_import_descriptor(void);
int run_malloc(void);
int run_load(void);
int run_register(void);
int run_rdma_write(void);
int run_dmabuf(void);
int run_remap(void);
int run_sleep(void);
int run_soak(void);
int run_channel_create(void);
int run_channel_open(void);
int run_channel_finish(void);
int run_channel_free(void);
int run_produce(void);
int run_consume(void);
int run_hold_stream(void);
int run_fork_idler(void);
