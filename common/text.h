/* A growing string. */
#pragma once

#include <stdarg.h>

#include "common/base.h"

/* Starts zeroed. A failed allocation is remembered, so callers check once, at the end. */
typedef struct {
    char *data;
    size_t length;
    size_t capacity;
    bool failed;
} Text;

#define AUTO_TEXT AUTO(text_release) Text

void text_release(Text *text);
void text_truncate(Text *text, size_t length);
/* Makes room for `extra` more bytes and a NUL. */
bool text_reserve(Text *text, size_t extra);
void text_append_bytes(Text *text, const void *bytes, size_t size);
void text_append(Text *text, const char *string);
void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2, 3);
void text_vprintf(Text *text, const char *format, va_list values) PRINTF_LIKE(2, 0);
/* Appends `separator` unless the text is empty. */
void text_separate(Text *text, const char *separator);
/* Appends `string` with '?' for whatever could steer a terminal. */
void text_append_printable(Text *text, const char *string);
/* Appends a size such as "80 GiB" or "1.5 MiB". */
void text_append_size(Text *text, uint64_t bytes);
/* Never NULL. */
const char *text_string(const Text *text);
