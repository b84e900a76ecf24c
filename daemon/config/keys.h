/* The configuration's keys, and the values that each takes. */
#pragma once

#include "daemon/config/config.h"

/* An empty value brings back the default. */
int config_set(Config *config, const char *key, const char *value, bool *ret_concerns_node,
               Error *error);
