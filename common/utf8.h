/* Checks on text from outside. */
#pragma once

#include "common/base.h"

#define UTF8_BYTE_ORDER_MARK "\xef\xbb\xbf"

/* The length of the UTF-8 character at `bytes`, or 0 if it is not valid. */
size_t utf8_character_length(const char *bytes, size_t available);
/* The same, but also 0 for a control character. */
size_t printable_character_length(const char *bytes, size_t available);
bool utf8_is_valid(const char *bytes, size_t size);
