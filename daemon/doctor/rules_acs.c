/* ACS on the paths of assigned pairs. */
#include "daemon/doctor/acs.h"
#include "daemon/doctor/rules.h"

typedef struct {
    Finding *finding;
    StringSet ports;
} Redirects;

static void note_redirect(void *context, const PciDevice *port, AcsSide side, Truth redirects) {
    Redirects *found = context;
    if (redirects != TRUTH_YES)
        return;
    PciAddressText address = pci_address_format(port->address);
    string_set_add(found->finding->arena, &found->ports, address.text);
    finding_add_evidence(found->finding, "port %s, above the %s, has the ACS control word 0x%04x",
                         address.text, side == ACS_SIDE_GPU ? "GPU" : "NIC", port->acs_control);
}

static bool hosts_guests(const NodeFacts *node) {
    FOR_EACH (device, node->pci, node->pci_count)
        if ((*device)->driver && strstr((*device)->driver, "vfio"))
            return true;
    return false;
}

static void set_redirect_remedy(const NodeFacts *node, const Redirects *found) {
    Finding *finding = found->finding;
    if (node->host.is_virtual == TRUTH_YES || hosts_guests(node)) {
        finding_set_remedy(finding,
                           "Administrator of the host: virtual machines depend on ACS, so leave it "
                           "on. Enable ATS on the NIC (mlxconfig set ATS_ENABLED=1) and Direct "
                           "Translated P2P on its switch port (ACS control word 0x5d).");
        return;
    }
    finding_set_remedy(
        finding,
        "Administrator: clear ACS until the next boot with 'for port in %s; do "
        "setpci -s $port ECAP_ACS+0x6.w=0000; done', with the IOMMU off or in "
        "pass-through mode. To keep it so, turn ACS off in the firmware or boot with "
        "pci=disable_acs_redir= and those ports.",
        string_set_join(finding->arena, &found->ports, " "));
}

static void report_unknown(Diagnosis *diagnosis, const Pair *pair) {
    Finding *finding =
        findings_add(&diagnosis->findings, FINDING_ACS_UNKNOWN, SEVERITY_INFO,
                     "Whether ACS redirects traffic between GPUs and NICs is unknown");
    finding_add_pair(finding, pair);
    finding_add_evidence(finding, "the switch ports' configuration space could not be read beyond "
                                  "its header, which takes CAP_SYS_ADMIN on the host");
    finding_set_remedy(finding, "Administrator: run gdrd as the system service, or run "
                                "'gdrctl doctor' as root on the host.");
}

void rules_acs(Diagnosis *diagnosis) {
    Redirects found = {0};
    FOR_EACH (pair, diagnosis->pairs, diagnosis->pair_count) {
        if (!pair->is_assigned || pair->acs_redirects == TRUTH_NO)
            continue;
        if (pair->acs_redirects == TRUTH_UNKNOWN) {
            report_unknown(diagnosis, pair);
            continue;
        }
        found.finding = findings_add(
            &diagnosis->findings, FINDING_ACS_REDIRECT,
            pair->verdict == VERDICT_DEGRADED ? SEVERITY_ERROR : SEVERITY_WARNING,
            "ACS sends traffic between GPU and NIC through the CPU, where it is slow or fails");
        finding_add_pair(found.finding, pair);
        acs_redirects(pair->gpu, pair->nic, note_redirect, &found);
    }
    if (found.finding)
        set_redirect_remedy(diagnosis->node, &found);
}
