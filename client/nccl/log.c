#include "client/nccl/log.h"

#include <stdio.h>
#include <strings.h>

#include "common/text.h"
#include "proto/types/nccl_plugin.h"

#define PREFIX "NET/" NCCL_PLUGIN_NET_NAME " : "

static NcclLogger *_Atomic nccl_logger;

void log_set_logger(NcclLogger *logger) {
    nccl_logger = logger;
}

void log_info(const char *format, ...) {
    AUTO_TEXT line = {0};
    va_list values;
    va_start(values, format);
    text_vprintf(&line, format, values);
    va_end(values);
    nccl_logger(NCCL_LOG_INFO, NCCL_SUBSYSTEM_INIT | NCCL_SUBSYSTEM_NET, NCCL_PLUGIN_FILE, 0,
                PREFIX "%s", text_string(&line));
}

static bool nccl_shows_warnings(void) {
    static const char *const levels[] = {"WARN", "INFO", "ABORT", "TRACE"};
    const char *level = string_or(getenv("NCCL_DEBUG"), "");
    FOR_EACH_ELEMENT (known, levels)
        if (strcasecmp(level, *known) == 0)
            return true;
    return false;
}

void log_warning(const char *message, const char *remedy) {
    nccl_logger(NCCL_LOG_WARN, ~0UL, NCCL_PLUGIN_FILE, 0, PREFIX "%s. %s", message, remedy);
    if (!nccl_shows_warnings())
        fprintf(stderr, "NCCL WARN " PREFIX "%s. %s\n", message, remedy);
}
