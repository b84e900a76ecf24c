/* Where the node is not what its configuration says, and what the operator has accepted. */
#include <inttypes.h>
#include <strings.h>

#include "daemon/doctor/rules.h"

static void check_expected_nics(Diagnosis *diagnosis) {
    const NodeFacts *node = diagnosis->node;
    const Fabric *fabric = &diagnosis->assignment->fabric;
    size_t count = 0;
    FOR_EACH (member, fabric->members, fabric->count)
        count += member->nic || adapter_is_lent(node, member);
    if (node->config.expected_nics == 0 || count == node->config.expected_nics ||
        node->host.rdma_is_listed == TRUTH_UNKNOWN)
        return;
    Finding *finding =
        findings_add(&diagnosis->findings, FINDING_NIC_COUNT,
                     count < node->config.expected_nics ? SEVERITY_ERROR : SEVERITY_WARNING,
                     "The compute fabric has %zu NIC%s, and should have %" PRIu64, count,
                     plural(count), node->config.expected_nics);
    finding_add_evidence(finding, "ExpectedNics = %" PRIu64, node->config.expected_nics);
    finding_set_remedy(
        finding,
        "Administrator: compare lspci and dmesg with a healthy node, or correct ExpectedNics.");
}

static void report_unusable(Diagnosis *diagnosis, const char *subject, const char *evidence) {
    Finding *finding = findings_add(&diagnosis->findings, FINDING_CONFIG_UNUSABLE, SEVERITY_WARNING,
                                    "Part of the configuration has no effect");
    finding_add_subject(finding, subject);
    finding_add_evidence(finding, "%s", evidence);
    finding_set_remedy(finding, "Administrator: correct " CONFIG_FILE
                                ", taking names from 'gdrctl topo', then run 'gdrctl reload'.");
}

static void check_assignment(Diagnosis *diagnosis, const Words *words) {
    const NodeFacts *node = diagnosis->node;
    const Fabric *fabric = &diagnosis->assignment->fabric;
    for (size_t i = 0; i < words->count; i++) {
        const char *word = words->items[i];
        bool exists = false;
        FOR_EACH (gpu, node->gpus, i == 0 ? node->gpu_count : 0)
            exists |= gpu_is_named(gpu, word);
        FOR_EACH (member, fabric->members, i > 0 ? fabric->count : 0)
            exists |= adapter_is_named(member, word);
        if (!exists)
            report_unusable(diagnosis, word,
                            arena_printf(&diagnosis->arena, "AssignNics names %s, %s", word,
                                         i == 0 ? "which is no GPU here"
                                                : "which is no NIC here, or is excluded"));
    }
}

void rules_config(Diagnosis *diagnosis) {
    const NodeFacts *node = diagnosis->node;
    if (node->config_problem)
        report_unusable(diagnosis, CONFIG_FILE, node->config_problem);
    check_expected_nics(diagnosis);
    FOR_EACH (words, node->config.assignments, node->config.assignment_count)
        check_assignment(diagnosis, words);
}

/* With no `subject`, whether the code is accepted as a whole. */
static bool is_accepted(const Words *accepted, const char *code, const char *subject) {
    size_t length = strlen(code);
    FOR_EACH (word, accepted->items, accepted->count) {
        if (strncasecmp(*word, code, length) != 0)
            continue;
        const char *rest = *word + length;
        if (rest[0] == '\0' ||
            (subject && rest[0] == ':' && device_is_named(subject, NULL, rest + 1)))
            return true;
    }
    return false;
}

void findings_accept(Findings *findings, const Words *accepted) {
    FOR_EACH (item, findings->items, findings->count) {
        Finding *finding = *item;
        const char *code = finding_code_name(finding->code);
        /* A fault that has spread to another device is news again. */
        bool is_covered = finding->subjects.count > 0 || is_accepted(accepted, code, NULL);
        FOR_EACH (subject, finding->subjects.items, finding->subjects.count)
            is_covered &= is_accepted(accepted, code, *subject);
        if (!is_covered)
            continue;
        finding->is_accepted = true;
        finding->severity = SEVERITY_INFO;
        finding_add_evidence(finding, "the operator has accepted this (AcceptFindings)");
    }
}
