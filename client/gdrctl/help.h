/* --help. The bash completion reads its layout. */
#pragma once

#include "client/gdrctl/grammar.h"

/* Of one command, or with NULL of all. */
void print_help(const Command *command);
