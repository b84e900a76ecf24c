/* What the probe sends to gdrd. It reads nothing in return.
 *
 * Each message is a snapshot entry, a Varlink error, or {"stage": ...}: "files" once the snapshot
 * is worth using though a driver may yet hang, and "end" when it is whole. */
#pragma once

#define PROBE_PROGRAM "gdrd-probe"
#define PROBE_STAGE_FILES "files"
#define PROBE_STAGE_END "end"

/* Without persistence mode, cuInit takes some seconds for each GPU. */
#define PROBE_TIMEOUT_DEFAULT_S 45
#define PROBE_TIMEOUT_MAX_S 100
