#pragma once

#include "common/base.h"

/* Reads a whole string as an unsigned number: no sign, no blanks, nothing after it. */
int number_parse(const char *string, int base, uint64_t *ret);
