/* What is known of a node, as plain structs. A string that is NULL, and a size, speed or width that
 * is 0, is unknown. */
#pragma once

#include "daemon/facts/snapshot.h"
#include "daemon/facts/truth.h"
#include "proto/gpu_uuid.h"
#include "proto/pci_address.h"

#define NUMA_UNKNOWN (-1)

enum {
    PCI_VENDOR_NVIDIA = 0x10de,
    PCI_VENDOR_MELLANOX = 0x15b3,
    PCI_VENDOR_AMAZON = 0x1d0f,
};

/* An element of an NCCL topology file: a CPU, which has no parent, a switch or a device. */
typedef struct DeclaredPlace DeclaredPlace;
struct DeclaredPlace {
    const DeclaredPlace *parent;
    PciAddress address;
    int numa;
};

typedef struct {
    unsigned speed_mts; /* megatransfers a second, for each lane */
    unsigned width;
} PciLink;

typedef struct PciDevice PciDevice;
struct PciDevice {
    PciAddress address;
    const Entry *folder;      /* NULL if only a driver has told of this device */
    const Entry *host_bridge; /* an identity to compare */
    const PciDevice *parent;  /* the bridge above; NULL on a root bus */
    const DeclaredPlace *declared;
    const PciDevice *physical_function; /* of an SR-IOV virtual function */
    const char *driver;
    Truth has_driver;
    int numa;
    uint16_t vendor;
    uint16_t product;
    uint16_t class_code; /* base class and subclass */
    uint32_t subsystem;
    PciLink link_max;
    Truth has_acs;
    uint16_t acs_control;
    Truth ats_enabled;
};

typedef struct {
    const PciDevice *pci;
    bool has_uuid;
    GpuUuid uuid;
    const char *model;
    uint64_t memory;
    Truth vmm;      /* CUDA attribute 102 */
    Truth posix_fd; /* 103 */
    Truth vmm_gdr;  /* 110 */
    Truth gdr;      /* 116 */
    Truth dmabuf;   /* 124 */
    Truth is_vgpu;
    GpuUuid *mig_instances;
    size_t mig_instance_count;
} Gpu;

typedef enum {
    PORT_UNKNOWN,
    PORT_DOWN,
    PORT_INIT,
    PORT_ARMED,
    PORT_ACTIVE,
} PortState;

typedef enum {
    LAYER_UNKNOWN,
    LAYER_INFINIBAND,
    LAYER_ETHERNET,
    LAYER_EFA,
    LAYER_OTHER,
} LinkLayer;

typedef struct {
    unsigned number;
    PortState state;
    const char *physical_state;
    LinkLayer layer;
    unsigned rate_mbps; /* a port that is down shows a rate, too */
} Port;

/* An RDMA device. */
typedef struct {
    const char *name;
    const PciDevice *pci;
    bool is_software;    /* Soft-RoCE or Soft-iWARP */
    bool is_subfunction; /* one of several carved from `pci` */
    const char *firmware;
    Port *ports;
    size_t port_count;
    Truth efa_p2p;            /* whether EFA's driver has found NVIDIA's peer-memory calls */
    const char *open_result;  /* "ok" or an errno name */
    const char *dmabuf_probe; /* the errno name from registering descriptor -1 */
} Nic;

typedef struct {
    const char *hostname;
    const char *kernel;
    Truth is_virtual;
    size_t numa_node_count;
    bool pci_is_listed;
    Truth rdma_is_listed;
} HostFacts;

typedef struct {
    Truth is_loaded;
    const char *version;
    Truth is_open;
    unsigned cuda_version;   /* as the driver counts: 13000 is 13.0 */
    Truth peermem_is_loaded; /* nvidia_peermem or its predecessor */
} DriverFacts;

typedef enum {
    LIBRARY_CUDA,
    LIBRARY_NVML,
    LIBRARY_VERBS,
    LIBRARY_COUNT,
} DriverLibrary;

/* Why the probe got no answer from a library. */
typedef struct {
    const char *problem;
    const char *remedy;
    bool is_fault; /* it hung or crashed, as opposed to being absent or refusing */
} LibraryFacts;

typedef struct {
    const char *path;
    const char *problem; /* if set, the file is not used */
    size_t placed_count; /* of this node's PCI devices */
} TopologyFileFacts;

typedef struct {
    Arena arena;
    HostFacts host;
    DriverFacts driver;
    const char *probes_problem; /* with probes.json as a whole */
    LibraryFacts libraries[LIBRARY_COUNT];
    TopologyFileFacts topology_file;
    PciDevice **pci; /* by address */
    size_t pci_count;
    Gpu *gpus; /* by address */
    size_t gpu_count;
    Nic *nics; /* by name */
    size_t nic_count;
} NodeFacts;

/* The facts point into the snapshot, which must outlive them. */
void node_facts_read(NodeFacts *node, const Snapshot *snapshot);
void node_facts_release(NodeFacts *node);

PciDevice *node_find_pci(const NodeFacts *node, PciAddress address);
bool pci_is_gpu(const PciDevice *device);
bool pci_is_efa(const PciDevice *device);
bool pci_is_bridge(const PciDevice *device);
/* A topology file's word goes before the kernel's. */
int pci_numa_node(const PciDevice *device);

/* Whether the GPU is set aside for a virtual machine, and so none of this node's business. */
bool gpu_is_passed_through(const Gpu *gpu);

bool nic_is_efa(const Nic *nic);
Truth nic_is_active(const Nic *nic);
LinkLayer nic_link_layer(const Nic *nic);
const char *port_state_name(PortState state);
const char *link_layer_name(LinkLayer layer);
