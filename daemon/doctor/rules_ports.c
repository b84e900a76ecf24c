/* Ports of the compute fabric that carry no traffic. */
#include "daemon/doctor/rules.h"

static void add_inactive_ports(Finding *finding, const Nic *nic) {
    finding_add_subject(finding, nic->name);
    FOR_EACH (port, nic->ports, nic->port_count)
        finding_add_evidence(finding, "%s port %u is %s (physical state %s)", nic->name,
                             port->number, port_state_name(port->state),
                             string_or(port->physical_state, "unknown"));
    finding_set_remedy(finding, "Administrator: check the cable and the switch port. On Ethernet, "
                                "bring the interface up; on InfiniBand, a port in the state init "
                                "waits for a subnet manager.");
}

static void add_borrowers(const Diagnosis *diagnosis, Finding *finding, const Adapter *adapter) {
    for (size_t i = 0; i < diagnosis->node->gpu_count; i++) {
        const GpuShare *share = &diagnosis->assignment->shares[i];
        FOR_EACH (home, share->home, share->home_count)
            if (*home == adapter && share->is_borrowing)
                finding_add_evidence(finding, "GPU %s borrows %s meanwhile",
                                     pci_address_format(diagnosis->node->gpus[i].pci->address).text,
                                     share->nics[0]->name);
    }
}

void rules_ports(Diagnosis *diagnosis) {
    const Fabric *fabric = &diagnosis->assignment->fabric;
    bool has_usable_member = false;
    FOR_EACH (member, fabric->members, fabric->count)
        has_usable_member |= adapter_is_usable(member);

    FOR_EACH (member, fabric->members, fabric->count) {
        if (!member->nic || adapter_is_usable(member))
            continue;
        Finding *finding = has_usable_member
                               ? findings_add(&diagnosis->findings, FINDING_PORT_DOWN,
                                              severity_if_gdr_matters(diagnosis, SEVERITY_WARNING),
                                              "Part of the compute fabric is down")
                               : findings_add(&diagnosis->findings, FINDING_FABRIC_DOWN,
                                              severity_if_gdr_matters(diagnosis, SEVERITY_ERROR),
                                              "The compute fabric has no active port");
        add_inactive_ports(finding, member->nic);
        add_borrowers(diagnosis, finding, member);
    }
}
