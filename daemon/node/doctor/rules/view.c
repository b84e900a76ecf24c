/* Rules about what keeps one process from using a node that is in order: the devices that it cannot
 * open, the libraries that it lacks, and its limits. */
#include "daemon/node/doctor/rules.h"
#include "proto/types/snapshot_format.h"

/* NCCL cannot start under the usual default of 8 MiB, and soon exhausts a limit below 1 GiB. */
#define MEMLOCK_TOO_LOW (8 * MIB)
#define MEMLOCK_AMPLE GIB
#define SHM_TOO_SMALL (128 * MIB)

static const char *format_size(Finding *finding, uint64_t bytes) {
    AUTO_TEXT size = {0};
    text_append_size(&size, bytes);
    return arena_text(finding->arena, &size);
}

static void check_gpus(Diagnosis *diagnosis, const View *view, const Diagnosis *whole) {
    const NodeFacts *node = whole->node;
    if (!view->gpus_are_known || view->ordinal_count > 0 || !node->has_host_gpu)
        return;
    Finding *finding = report(diagnosis, FINDING_NO_GPU_VISIBLE, SEVERITY_ERROR,
                              "This process can use none of the node's GPUs");
    const char *variable = "CUDA_VISIBLE_DEVICES";
    const char *chosen = field_string(view->environment, map_key(variable));
    finding_add_evidence(finding, "%s", string_or(view->cuda.problem, "CUDA shows it no device"));
    if (chosen)
        finding_add_evidence(finding, "%s is '%.200s'", variable, chosen);
    finding_set_remedy(
        finding, "User: %s",
        string_or(view->cuda.remedy,
                  "Start the container with a GPU, and check CUDA_VISIBLE_DEVICES."));
}

static void check_verbs(Diagnosis *diagnosis, const View *view) {
    if (view->verbs.problem) {
        Finding *finding =
            report(diagnosis, FINDING_VERBS_LIBRARY_MISSING, SEVERITY_ERROR,
                   "This process has no working libibverbs, so libraries fall back to TCP");
        finding_add_subject(finding, "libibverbs");
        finding_add_evidence(finding, "%s", view->verbs.problem);
        finding_set_remedy(
            finding,
            "User: install libibverbs1 and ibverbs-providers (or rdma-core) in the image.");
        return;
    }
    FOR_EACH (listed, view->listed, view->listed_count) {
        const Nic *nic = node_find_nic(&view->seen, listed->name);
        if (!nic || listed->has_provider != TRUTH_NO)
            continue;
        Finding *finding = report(
            diagnosis, FINDING_VERBS_PROVIDER_MISSING,
            fabric_has_nic(&diagnosis->assignment->fabric, nic) ? SEVERITY_ERROR : SEVERITY_INFO,
            "libibverbs has no provider for some NICs, and leaves them out in silence");
        finding_add_nic(finding, nic);
        finding_add_evidence(
            finding,
            "the nodes of these NICs (kernel driver %s) open, but ibv_get_device_list() lacks them",
            string_or(listed->driver, "unknown"));
        finding_set_remedy(finding,
                           "User: install ibverbs-providers in the image, from the same release "
                           "as libibverbs, and check /etc/libibverbs.d.");
    }
}

static bool is_missing(const ListedNic *listed) {
    return string_equal(listed->open_result, "ENOENT");
}

static bool is_denied(const ListedNic *listed) {
    return listed->open_result && !is_missing(listed) && !string_equal(listed->open_result, "ok");
}

static void add_why_unusable(Finding *finding, const View *view, const Nic *nic) {
    finding_add_nic(finding, nic);
    FOR_EACH (listed, view->listed, view->listed_count) {
        if (!string_equal(listed->name, nic->name))
            continue;
        const char *node = string_or(listed->node, "uverbs*");
        if (is_missing(listed))
            finding_add_evidence(finding, "%s has no /dev/infiniband/%s here", nic->name, node);
        else
            finding_add_evidence(finding, "opening /dev/infiniband/%s of %s gave %s", node,
                                 nic->name, listed->open_result);
        return;
    }
    finding_add_evidence(finding, "this process's /sys/class/infiniband lacks %s", nic->name);
}

static void report_no_nic(Diagnosis *diagnosis, const View *view, const Diagnosis *whole) {
    Finding *finding =
        report(diagnosis, FINDING_NO_USABLE_NIC, SEVERITY_ERROR,
               "This process can open none of the node's RDMA NICs, so libraries fall back to TCP");
    FOR_EACH_FABRIC_NIC (nic, whole)
        add_why_unusable(finding, view, *nic);
    if (finding->evidence.count == 0)
        finding_add_evidence(finding, "the node's adapters are all in use elsewhere");
    finding_set_remedy(
        finding,
        "User: start the container with the devices (Docker: --device /dev/infiniband; Kubernetes: "
        "request the RDMA or EFA resource, as a hostPath mount gives no permission).");
}

/* Another NIC of the compute fabric is no fault if it is as near as the GPU's own. */
static void check_own_nic(Diagnosis *diagnosis, const View *view, const Diagnosis *whole,
                          const Gpu *gpu, const GpuShare *share) {
    const NodeFacts *node = whole->node;
    const GpuShare *own = assignment_share_at(whole->assignment, node, gpu->pci);
    if (own->nic_count == 0 || share->nic_count == 0 ||
        node_find_nic(&view->seen, own->nics[0]->name))
        return;
    PathClass class = path_between(node, gpu->pci, share->nics[0]->pci).class;
    if (!diagnosis->assignment->is_off_fabric &&
        class <= path_between(node, gpu->pci, own->nics[0]->pci).class)
        return;
    Finding *finding = report(
        diagnosis, FINDING_OWN_NIC_HIDDEN, SEVERITY_WARNING,
        "This process cannot open its GPU's own NIC, and has only %s",
        diagnosis->assignment->is_off_fabric ? "NICs outside the compute fabric" : "a farther one");
    finding_add_pci(finding, gpu->pci);
    add_why_unusable(finding, view, own->nics[0]);
    finding_add_evidence(finding, "GPU %s falls back on %s, over a path of the class %s",
                         PCI_NAME(gpu->pci), share->nics[0]->name, path_class_name(class));
    finding_set_remedy(
        finding, "User: give the container the NIC that 'gdrctl topo' assigns to its GPU. "
                 "Administrator: have the scheduler allocate GPU and NIC from one PCIe switch.");
}

static void check_denied(Diagnosis *diagnosis, const View *view) {
    bool has_efa = diagnosis->assignment->fabric.layer == LAYER_EFA;
    FOR_EACH (listed, view->listed, view->listed_count) {
        if (!is_denied(listed))
            continue;
        Finding *finding = report(
            diagnosis, FINDING_RDMA_NODE_DENIED, has_efa ? SEVERITY_WARNING : SEVERITY_INFO,
            "Some RDMA device nodes are there but do not open, and libfabric can drop all EFA "
            "devices over one such");
        finding_add_subject(finding, listed->name);
        finding_add_evidence(finding, "opening /dev/infiniband/%s of %s gave %s",
                             string_or(listed->node, "uverbs*"), listed->name, listed->open_result);
        finding_set_remedy(finding,
                           "User: EPERM comes from the device cgroup: do not mount /dev/infiniband "
                           "as a hostPath, and let the device plugin pass the nodes. EACCES comes "
                           "from the node's mode, which should be 0666.");
    }
}

static void check_rdma_cm(Diagnosis *diagnosis, const View *view) {
    if (view->has_rdma_cm != TRUTH_NO || diagnosis->assignment->fabric.layer == LAYER_EFA)
        return;
    Finding *finding = report(diagnosis, FINDING_RDMA_CM_MISSING, SEVERITY_INFO,
                              "The RDMA connection manager is not available to this process");
    finding_add_subject(finding, "rdma_cm");
    finding_add_evidence(finding, "/dev/infiniband/rdma_cm does not open");
    finding_set_remedy(
        finding,
        "User: nothing for NCCL and NVSHMEM. For librdmacm and libfabric's verbs provider, "
        "pass that node in; the host needs the module rdma_ucm.");
}

static void check_memlock(Diagnosis *diagnosis, const View *view) {
    OptionalNumber limit = view->memlock;
    if (!limit.is_known || limit.value >= MEMLOCK_AMPLE)
        return;
    Finding *finding =
        report(diagnosis, FINDING_MEMLOCK_LOW,
               limit.value <= MEMLOCK_TOO_LOW ? SEVERITY_ERROR : SEVERITY_WARNING,
               "This process's memlock limit is too low for RDMA queues and host buffers");
    finding_add_subject(finding, "memlock");
    finding_add_evidence(finding, "RLIMIT_MEMLOCK is %s, and CAP_IPC_LOCK is not in effect",
                         format_size(finding, limit.value));
    finding_set_remedy(finding, "User: start with 'ulimit -l unlimited' or Docker's --ulimit "
                                "memlock=-1. Administrator: set "
                                "LimitMEMLOCK=infinity on containerd, slurmd or sshd; adding "
                                "IPC_LOCK does nothing for a user other than root.");
}

static void check_shm(Diagnosis *diagnosis, const View *view) {
    if (!view->shm_size.is_known || view->shm_size.value > SHM_TOO_SMALL ||
        view->ordinal_count == 0)
        return;
    Finding *finding = report(diagnosis, FINDING_SHM_SMALL,
                              view->ordinal_count > 1 ? SEVERITY_WARNING : SEVERITY_INFO,
                              "/dev/shm is too small for NCCL between the ranks of one node");
    finding_add_subject(finding, "/dev/shm");
    finding_add_evidence(finding, "it holds %s", format_size(finding, view->shm_size.value));
    finding_set_remedy(finding, "User: give it 1 GiB or more (Docker: --shm-size; Kubernetes: an "
                                "emptyDir with 'medium: Memory').");
}

static void check_cuda_ipc(Diagnosis *diagnosis, const View *view) {
    if (view->has_own_pids != TRUTH_YES || view->has_preload != TRUTH_NO ||
        view->ordinal_count == 0)
        return;
    Finding *finding = report(diagnosis, FINDING_IPC_ISOLATED, SEVERITY_INFO,
                              "CUDA IPC with a process in another container may fail");
    finding_add_subject(finding, "PID namespace");
    finding_add_evidence(finding, "this process has its own, and gdrd's preload is not loaded");
    finding_set_remedy(finding, "User: if programs in two containers share a GPU's memory by CUDA "
                                "IPC, start both with 'gdrctl share -- COMMAND'. UCX and NIXL need "
                                "one PID namespace instead.");
}

static void check_imex_channel(Diagnosis *diagnosis, const View *view, const Diagnosis *whole) {
    if (view->has_imex_channel != TRUTH_NO || whole->node->driver.has_imex_channel != TRUTH_YES)
        return;
    Finding *finding = report(diagnosis, FINDING_IMEX_CHANNEL_HIDDEN, SEVERITY_INFO,
                              "The node has an IMEX channel, but this process can open none, so it "
                              "gets no fabric handles");
    finding_add_subject(finding, "/dev/nvidia-caps-imex-channels");
    finding_add_evidence(finding, "no channel there opens");
    finding_set_remedy(finding, "User: pass the channel in (NVIDIA_IMEX_CHANNELS=0, or a "
                                "ComputeDomain claim in Kubernetes).");
}

static void check_saved_view(Diagnosis *diagnosis, const View *view) {
    if (!view->saved_problem)
        return;
    Finding *finding = report(diagnosis, FINDING_FACTS_UNREADABLE, SEVERITY_INFO,
                              "What " SNAPSHOT_VIEW_FILE " would tell is unknown");
    finding_add_subject(finding, SNAPSHOT_VIEW_FILE);
    finding_add_evidence(finding, "%s", view->saved_problem);
    finding_set_remedy(
        finding, "User: take the snapshot again. Until then its device nodes stand for the view.");
}

void rules_view(Diagnosis *diagnosis, const View *view, const Diagnosis *whole) {
    const NodeFacts *seen = &view->seen;
    check_saved_view(diagnosis, view);
    check_gpus(diagnosis, view, whole);
    check_shm(diagnosis, view);
    check_cuda_ipc(diagnosis, view);
    check_imex_channel(diagnosis, view, whole);
    /* What the process can open may be of no use, such as the manager of the NVSwitches. */
    if (seen->nic_count == 0 || diagnosis->assignment->fabric.count == 0) {
        const Fabric *fabric = &whole->assignment->fabric;
        if ((whole->node->nic_count > 0 && fabric->count > 0) ||
            fabric_may_work(whole->node, fabric))
            report_no_nic(diagnosis, view, whole);
        return;
    }
    check_verbs(diagnosis, view);
    check_denied(diagnosis, view);
    check_rdma_cm(diagnosis, view);
    check_memlock(diagnosis, view);
    for (size_t i = 0; i < seen->gpu_count; i++)
        check_own_nic(diagnosis, view, whole, &seen->gpus[i], &diagnosis->assignment->shares[i]);
}
