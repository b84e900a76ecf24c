/* Fills and checks a buffer as an application would: through its address, with its own CUDA calls,
 * and not through the library's copies. Every word depends on its place and on the seed. */
#pragma once

#include <gdrclient.h>

int pattern_fill(gdrclient_buffer *buffer, uint64_t seed);
/* 1, 0 or a negative errno. */
int pattern_matches(gdrclient_buffer *buffer, uint64_t seed);
/* This thread's CUDA context, after making device 0's current if `push`. */
uintptr_t pattern_current_context(bool push);
