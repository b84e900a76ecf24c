/* --fail-on: which findings make the answer "no". */
#pragma once

#include "client/gdrctl/command.h"
#include "proto/fields.h"

/* A misspelt code would never match, and so pass every node. */
int fail_on_check(const Invocation *invocation, Error *error);
/* EXIT_NO if a finding of `answer` is named or as severe as one named; by default, an error. */
int fail_on_status(const Invocation *invocation, json_object *answer);
