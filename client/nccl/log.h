/* The plugin's lines in NCCL's log. Each begins with "NET/gdrd : ". */
#pragma once

#include "client/nccl/nccl_abi.h"
#include "common/error.h"

void log_set_logger(NcclLogger *logger);
void log_info(const char *format, ...) PRINTF_LIKE(1, 2);
/* NCCL shows no warning by default, and its own error names no cause. So unless NCCL_DEBUG asks for
 * warnings, this also writes to standard error. */
void log_warning(const char *message, const char *remedy);
