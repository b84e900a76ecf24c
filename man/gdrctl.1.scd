gdrctl(1)

# NAME

gdrctl - diagnose a GPU node, give ranks their NICs, and share buffers

# SYNOPSIS

*gdrctl* [*--root* _DIR_] _COMMAND_ [*--json*]

# DESCRIPTION

gdrctl asks *gdrd*(8). Where none is installed or running, the commands about the
node start a private one and say so. *gdrctl* _COMMAND_ *--help* gives an example.

A _GPU_ is a PCI address or a UUID. GPU0, GPU1 and so on in the output are labels
in PCI order, not CUDA ordinals.

# THE NODE

*status*
	One screen: driver, GPUs, NICs, verdicts, findings and exports.

*topo* [*--nccl-xml* [*--map* _HOST_=_GUEST_]...]
	The path from each GPU to each NIC, and the assignment. With *--nccl-xml*, a
	topology file for a virtual machine; *--map* gives the PCI address that a
	device has there.

*doctor* [*--brief*]
	All findings, with evidence and remedies. *--brief* prints only those that
	fail, one on each line, as _SEVERITY_ _CODE_: _SUMMARY_ (_SUBJECTS_).

*check* [*--brief*]
	The same, from what this process can really open and use.

*explain* [*--here*]
	Reads a job's log on standard input, and says which causes of its errors hold
	on this node. *--here* says that the job ran on this node and in this container.

*verify* [*--gpu* _GPU_]... [*--nic* _NIC_]... [*--share*]
	Proves each assigned pair by an RDMA write. With *--share*, tries each route
	of sharing instead.

*snapshot* _DIR_
	Saves the node in a new or empty folder, for *--root*.

*diff* _DIR_ _DIR_
	What differs between two snapshots.

*watch*
	Prints the node's changes as they happen.

# RANKS

*env* _LIBRARY_ [*--gpu* _GPU_]...
	Prints the variables for nccl, ucx, nvshmem, libfabric or mooncake.

*exec* [*--gpu* _GPU_] -- _COMMAND_
	Starts a rank with its GPU's NICs and CPUs, and ends with its status.

# SHARING

*keygen*
	Prints a new key. Workloads that hold it share a space of names.

*put* _NAME_ _FILE_ [*--host* | *--device* _N_]
	Publishes a file, or with - standard input, as a persistent export: on CUDA
	device 0, on device _N_, or in host memory.

*get* _NAME_ [*--wait* _SECONDS_] [*--copy*] [*--device* _N_] [*--output* _FILE_]
	Writes an export's bytes to standard output or _FILE_. *--copy* allows a copy
	where no mapping is possible.

*route* _NAME_ [*--device* _N_]
	How this process gets an export, and what blocks the better ways.

*ls*
	Lists the exports of this space.

*rm* _NAME_
	Withdraws an export. Existing mappings stay valid.

# FOR THE OPERATOR

These need the operator's socket, and so as a rule root on the host.

*ls*, *rm* [_NAME_] with *--all*, *--space* _SPACE_, *--publisher* _WORKLOAD_ or *--gpu* _GPU_
	Lists or withdraws the exports of any space that match all that is given.
	A space or a workload is named as in job:1234, and the GPU can be *host*.

*metrics*
	Prints metrics for Prometheus.

*reload*
	Applies *gdrd.conf*(5).

*rescan*
	Makes gdrd read the node again, drivers included.

# OPTIONS

*--json*
	Print JSON, also for a failure.

*--root* _DIR_
	Answer from a saved snapshot, in place of this host's devices.

*--fail-on* _WHAT_
	Which findings make status, doctor, check and explain end with 1: a severity
	(info, warning, or by default error), codes, or never. It takes a list with
	commas.

*--timeout* _SECONDS_
	How long a driver may take to answer gdrctl itself; by default 60.

*--socket* _PATH_, *--admin-socket* _PATH_
	gdrd's sockets, in place of the variables below.

*--help*, *--version*
	Print that, and end.

# ENVIRONMENT

*GDRD_SOCKET*, *GDRD_ADMIN_SOCKET*
	gdrd's sockets.

*GDRD_KEY*, *GDRD_KEY_FILE*
	A key, or a file with one. Without either, the space is that of the caller's
	pod, job, container or user.

*NO_COLOR*
	No colours, even on a terminal.

# EXIT STATUS

0; 1 for a negative answer (a finding that fails, a name not found, a refusal);
or 2 if gdrctl could not ask.

# SEE ALSO

*gdrd*(8), *gdrd.conf*(5), *libgdrclient*(3), and the manual in
/usr/share/doc/gdrd, whose docs/findings.md explains every code
