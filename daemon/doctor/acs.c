#include "daemon/doctor/acs.h"

#include "daemon/affinity/path.h"
#include "daemon/facts/pci_config.h"

/* The bits that Linux counts as a redirect. */
#define REDIRECT_BITS (ACS_REQUEST_REDIRECT | ACS_COMPLETION_REDIRECT | ACS_EGRESS_CONTROL)

/* A NIC with ATS sends translated requests, which DT lets pass though redirection is on. */
static bool translated_requests_go_direct(const PciDevice *nic, const PciDevice *common) {
    const PciDevice *port = nic;
    while (port->parent != common)
        port = port->parent;
    return nic->ats_enabled == TRUTH_YES && port->has_acs == TRUTH_YES &&
           (port->acs_control & ACS_DIRECT_TRANSLATED);
}

static Truth port_redirects(const PciDevice *port, uint16_t harmful_bits) {
    if (port->has_acs != TRUTH_YES)
        return port->has_acs;
    return truth_from_bool(port->acs_control & harmful_bits);
}

Truth acs_redirects(const Gpu *gpu, const Nic *nic, AcsVisitor *visit, void *context) {
    const PciDevice *common = nic->pci ? path_common_bridge(gpu->pci, nic->pci) : NULL;
    if (!common)
        return TRUTH_NO;
    uint16_t harmful_bits =
        translated_requests_go_direct(nic->pci, common) ? ACS_EGRESS_CONTROL : REDIRECT_BITS;

    Truth redirects = TRUTH_NO;
    const PciDevice *ends[] = {[ACS_SIDE_GPU] = gpu->pci, [ACS_SIDE_NIC] = nic->pci};
    for (AcsSide side = ACS_SIDE_GPU; side <= ACS_SIDE_NIC; side++)
        for (const PciDevice *port = ends[side]->parent; port != common; port = port->parent) {
            Truth here = port_redirects(port, harmful_bits);
            if (visit)
                visit(context, port, side, here);
            redirects = truth_or(redirects, here);
        }
    return redirects;
}
