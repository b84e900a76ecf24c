/* Findings. docs/findings.md explains every code, and a test keeps the two in step. */
#pragma once

#include "common/arena.h"

/* Codes are an interface: add to them, and never rename one. */
#define FINDING_CODES(F)                                                                           \
    F(NO_GPU, "no-gpu")                                                                            \
    F(NO_RDMA_DEVICE, "no-rdma-device")                                                            \
    F(GPU_DRIVER_MISSING, "gpu-driver-missing")                                                    \
    F(GPU_PASSED_THROUGH, "gpu-passed-through")                                                    \
    F(PROBE_FAILED, "probe-failed")                                                                \
    F(FACTS_UNREADABLE, "facts-unreadable")                                                        \
    F(TOPOLOGY_FILE_UNUSABLE, "topology-file-unusable")                                            \
    F(NO_GDR_METHOD, "no-gdr-method")                                                              \
    F(GDR_UNKNOWN, "gdr-unknown")                                                                  \
    F(DMABUF_UNAVAILABLE, "dmabuf-unavailable")                                                    \
    F(PEERMEM_UNAVAILABLE, "peermem-unavailable")                                                  \
    F(ACS_REDIRECT, "acs-redirect")                                                                \
    F(ACS_UNKNOWN, "acs-unknown")                                                                  \
    F(FABRIC_DOWN, "fabric-down")                                                                  \
    F(PORT_DOWN, "port-down")

typedef enum {
#define FINDING_ENUMERATOR(symbol, name) FINDING_##symbol,
    FINDING_CODES(FINDING_ENUMERATOR)
#undef FINDING_ENUMERATOR
} FindingCode;

typedef enum {
    SEVERITY_INFO,
    SEVERITY_WARNING,
    SEVERITY_ERROR,
} Severity;

/* Without repeats, in the order of adding. */
typedef struct {
    const char **items;
    size_t count;
} StringSet;

typedef struct {
    Arena *arena;
    FindingCode code;
    Severity severity;
    const char *summary;
    const char *remedy; /* starts by saying who can apply it */
    StringSet subjects;
    StringSet evidence;
} Finding;

typedef struct {
    Arena *arena;
    Finding **items;
    size_t count;
} Findings;

/* One cause is one finding: if one with this code and summary exists, that is returned. */
Finding *findings_add(Findings *findings, FindingCode code, Severity severity,
                      const char *summary_format, ...) PRINTF_LIKE(4, 5);
/* Most severe first, and otherwise in the order of FINDING_CODES. */
void findings_sort(Findings *findings);

void finding_add_subject(Finding *finding, const char *subject);
void finding_add_evidence(Finding *finding, const char *format, ...) PRINTF_LIKE(2, 3);
void finding_set_remedy(Finding *finding, const char *format, ...) PRINTF_LIKE(2, 3);

const char *finding_code_name(FindingCode code);
const char *severity_name(Severity severity);

void string_set_add(Arena *arena, StringSet *set, const char *string);
const char *string_set_join(Arena *arena, const StringSet *set, const char *separator);
