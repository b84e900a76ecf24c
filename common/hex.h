/* Hexadecimal, the one way in which bytes travel inside JSON. */
#pragma once

#include "common/text.h"

/* Writes 2 * size digits and a NUL. */
void hex_encode(const void *bytes, size_t size, char *digits);
void hex_append(Text *text, const void *bytes, size_t size);
/* Reads 2 * size digits of either case. */
int hex_decode(const char *digits, size_t size, void *bytes);
/* Decodes a whole string onto the end of `bytes`. */
int hex_decode_string(const char *digits, Text *bytes);
