/* Keeps NCCL's protocols LL and LL128 away from the relay.
 *
 * With them, a receiver's kernel reads a message while it is still arriving, and trusts a flag in
 * each 8 or 128 bytes. A copy does not promise that the flag lands after the rest. NCCL does not
 * tell a plugin which protocols it uses, so this reads the variables as NCCL does. By then, NCCL
 * has put the settings of its configuration files into the environment. */
#pragma once

#include "common/error.h"

/* Fails unless NCCL can use only the protocol Simple. */
int protocols_check(Error *error);
