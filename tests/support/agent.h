/* What the agent's commands share. */
#pragma once

#include <gdrclient.h>

#include "proto/writer.h"

#define WORDS_MAX 12
#define SLOT_COUNT 8

typedef struct {
    gdrclient *client;
    gdrclient_buffer *slots[SLOT_COUNT];
    /* Of the command under way. */
    const char *words[WORDS_MAX];
    gdrclient_options *options;
    gdrclient_error *error;
    Writer reply;
} Agent;

extern Agent agent;

static inline long long number(size_t word) {
    return strtoll(string_or(agent.words[word], "0"), NULL, 10);
}

static inline gdrclient_buffer **slot(void) {
    return &agent.slots[number(1) % SLOT_COUNT];
}

int run_malloc(void);
int run_register(void);
int run_dmabuf(void);
int run_check(void);
