/* The program that `exec` or `share` turns into. */
#pragma once

#include "common/program/arena.h"

/* Replaces this process with the command, which is looked for as a shell would. It so keeps the
 * pid, and gets the signals and decides the exit status itself. If that fails, this logs why and
 * returns the status with which a shell would end. */
int executable_become(char *const *command);

/* Returns why the dynamic loader will not put a preload into that command, as a sentence for the
 * user. Returns NULL if it will, or if that cannot be told. */
const char *executable_find_preload_obstacle(Arena *arena, const char *command);
