gdrctl(1)

# NAME

gdrctl - diagnose a GPU node, give ranks their NICs, and share buffers

# SYNOPSIS

*gdrctl* [*--root* _SNAPSHOT_] _COMMAND_ [*--json*]

# DESCRIPTION

gdrctl is the command-line client of *gdrd*(8). Where gdrd is neither installed
nor running, the commands about the node start a private one and say so.
*gdrctl* _COMMAND_ *--help* shows a command's options and an example.

Name a _GPU_ by its PCI address or its UUID. GPU0, GPU1 and so on in the output
are labels in PCI order, not CUDA ordinals.

# COMMANDS ABOUT THE NODE

*status*
	Show the driver, GPUs, NICs, verdicts, findings and exports on one screen. For an
	operator, status and doctor also show which workloads hold the most. While NCCL
	jobs use the relay, status shows its routes and the reason for each.

*topo* [*--tree* | *--dot* | *--nccl-xml* [*--map* _HOST_=_GUEST_]...]
	Show the ports, why each adapter is in the compute fabric or not, the PCIe path
	from each GPU to each NIC, and the NICs assigned
	to each GPU with their verdicts. With *--nccl-xml*, print an NCCL topology file
	for a virtual machine instead. *--map* pairs a device's PCI address on the host
	with its address in the guest.

	*--tree* draws the PCIe tree instead: switches, links, GPUs, and NICs with their
	network interfaces, with each fault marked where it is. *--dot* prints the same
	for Graphviz.

*doctor* [*--brief*]
	Show all findings, with their evidence and remedies. *--brief* prints only those
	that match *--fail-on*, one on each line, as _SEVERITY_ _CODE_: _SUMMARY_
	(_SUBJECTS_).

*check* [*--brief*]
	Like doctor, but judge only what this process can really open and use.

*explain* [*--here*] [*--peer* _SNAPSHOT_] [*--knowledge* _DIR_]... [_LOG_]...
	Read a job's logs, or standard input, and rank the causes of the first failure by
	what holds on this node. *--here* declares that the job ran on this node and in
	this container. *--peer* judges the other end of a connection too. *--knowledge*
	adds the errors and causes in the .ini files of _DIR_ to those that are built in
	and those in /etc/gdrd/explain.d.

*verify* [*--gpu* _GPU_]... [*--nic* _NIC_]... [*--share*]
	Test each assigned pair of a GPU and a NIC with an RDMA write. With *--share*,
	test each route for sharing memory instead.

	*--share* also tests the preload on this driver. Two processes, each with its own
	PID namespace and /dev/shm, share memory, events, and PyTorch's counts and
	segments. That needs root or user namespaces. With two GPUs it then times copies
	between them beside a spinning kernel, which decides the route of NCCL's plugin.
	That kernel slows other work on both GPUs for up to two seconds. A test that
	cannot be set up is reported as untried, and is no failure.

*snapshot* _DIR_ | _FILE_ | -
	Save the node in a new or empty folder, or as a tar archive in a new _FILE_ whose
	name ends with .tar. With -, write the archive to standard output. Each of these
	is a _SNAPSHOT_, and so is such an archive after gzip.

*baseline*
	Print a file for /etc/gdrd/gdrd.conf.d that pins this node's compute fabric, and
	expects its numbers of GPUs and NICs, its rate, its MTU and its versions of
	firmware and drivers. A node with a fault that the file would make the norm is
	refused with the status 1.

*diff* _SNAPSHOT_ _SNAPSHOT_
	Show what differs between two snapshots.

*fleet* _SNAPSHOT_...
	Group the nodes by machine type, and name those that differ from most of their
	type or have a warning or an error. A snapshot that cannot be read is named, and
	the others are still compared. Copies of one snapshot count once. The status is 1 if a node is named, and otherwise
	2 if a snapshot could not be read.

*watch*
	Print the node's changes as they happen, until interrupted.

# COMMANDS FOR RANKS

*env* _LIBRARY_ [*--gpu* _GPU_]... [*--library-version* _V_]
	Print shell commands that set the NIC variables of _LIBRARY_, which is nccl, ucx,
	nvshmem, libfabric or mooncake. They cover the whole compute fabric, or with
	*--gpu* the NICs of those GPUs. They suit every version of the library, unless
	*--library-version* names one. What the library's configuration files set is left out.

*exec* [*--gpu* _GPU_] -- _COMMAND_
	Run _COMMAND_ as one rank: set the variables for its GPU's NICs, and bind it to
	the CPUs near that GPU. Without *--gpu*, the local rank chooses the GPU. A process
	that may use several GPUs gets the whole compute fabric, and is not bound. The
	variables that it has set are listed in *GDRD_SETTINGS*.

# COMMANDS FOR UNMODIFIED PROGRAMS

Neither needs a GPU or a running gdrd. The programs that share must be in one
space; see *GDRD_KEY* below.

*share* [*--nccl*] -- _COMMAND_
	Run _COMMAND_ with gdrd's preload, libgdrshare.so, which makes CUDA IPC work
	between containers that can open the same GPU. It goes first in *LD_PRELOAD*,
	but after a sanitizer's runtime. gdrctl turns into _COMMAND_, which so keeps the pid and gets
	the signals. It warns first if the preload cannot act in that program, as in one
	that is static or setuid.

	The preload carries memory handles, event handles, and PyTorch's reference counts
	and expandable segments. Both sides must run under it. The key does not guard a
	memory handle, which any process on the GPU can open. UCX and NIXL refuse a peer
	in another PID namespace regardless. *ls* lists the processes that share, and
	those that have ended with an event pending. cuda-ipc.md in the manual has more.

	*--nccl* also sets the variables that load gdrd's experimental plugin for NCCL,
	which is for jobs whose ranks are all on one node. A variable that is set in the
	environment or in NCCL's configuration files is kept, with a warning if it works
	against the plugin. If *NCCL_NET* or *NCCL_NET_PLUGIN* chooses another network,
	none is set.

*env share* [*--nccl*]
	Print shell commands that set the same variables.

# COMMANDS FOR SHARING

An export is a buffer that has been published under a name. These commands act in
the caller's space of names; see *GDRD_KEY* below.

*keygen*
	Print a new key.

*put* _NAME_ _FILE_ [*--host* | *--device* _N_] [*--read-only*]
	Publish the bytes of _FILE_, or of standard input if _FILE_ is -, as a persistent
	export. They go to CUDA device 0, to device _N_, or with *--host* to host memory.
	*--read-only* has importers map them for reading only, which stops stray writes.

*get* _NAME_ [*--wait* _SECONDS_] [*--copy*] [*--device* _N_] [*--output* _FILE_]
	Write an export's bytes to standard output or to _FILE_. *--wait* waits that long
	for the name to appear. *--device* imports it on that CUDA device, and *--copy*
	allows a copy if it cannot be mapped.

*route* _NAME_ [*--device* _N_]
	Show by which route this process would get an export, and what blocks the better
	routes.

*ls*
	List the exports, with how many processes map each, and when it expires.
	Like every table, it wraps long rows only on a terminal.

*rm* _NAME_
	Withdraw an export. Existing mappings stay valid.

# COMMANDS FOR THE OPERATOR

These use the operator socket, which normally only root on the host can reach.

*ls*, *rm* [_NAME_] with *--all*, *--space* _SPACE_, *--publisher* _WORKLOAD_ or *--gpu* _GPU_
	List or withdraw the exports, in any space, that meet all the given conditions.
	Name a space or a workload as in job:1234. *--gpu host* selects host memory.

*metrics*
	Print metrics in Prometheus's text format.

*reload*
	Make gdrd read *gdrd.conf*(5) again.

*rescan*
	Make gdrd scan the node again, including the drivers.

# OPTIONS

*--json*
	Print the result, or the failure, as JSON.

*--root* _SNAPSHOT_
	Answer from a snapshot instead of this host. With -, an archive is read from
	standard input. It applies to status, topo, doctor,
	check, explain, env, exec, snapshot, baseline and metrics.

*--fail-on* _WHAT_
	Choose which findings make status, doctor, check and explain exit with 1. _WHAT_
	is a comma-separated list of finding codes and severities (info, warning, error),
	or never. A severity includes the worse ones. The default is error. explain
	also takes the code of any cause that it knows.

*--timeout* _SECONDS_
	Limit how long a driver may take to answer gdrctl itself, in check, explain, env,
	exec, verify and snapshot. The default is 60.

*--deadline* _SECONDS_
	Limit how long the command waits for gdrd in all, such as 5 or 0.5. For watch it
	applies to each question. By default gdrd has four minutes for each reply.

*--socket* _PATH_, *--admin-socket* _PATH_
	Use this workload socket or operator socket, whatever the environment says.
	status, topo and doctor prefer the operator socket if they can reach it and it
	belongs to the same gdrd, so that no workload can keep root out. For a gdrd with
	paths of its own, name both sockets.

*--help*, *--version*
	Print the help or the version, and exit.

# ENVIRONMENT

*GDRD_SOCKET*, *GDRD_ADMIN_SOCKET*
	The paths of gdrd's workload socket and operator socket.

*GDRD_KEY*, *GDRD_KEY_FILE*
	A key, or a file that holds one. All callers with the same key share one space.
	Without a key, the space is that of the caller's pod, job, container or user.

*GDRD_DEADLINE*
	The default for *--deadline*, and the longest that the preload waits for a file
	from gdrd.

*GDRD_SHARE_LOG*
	If this is 1, the preload says on standard error what it does. If it is an
	absolute path, those lines are appended to that file.

*NO_COLOR*
	If this is set, gdrctl does not colour its output even on a terminal.

# EXIT STATUS

*0*
	Success.

*1*
	The answer is negative: a finding matches *--fail-on*, a trial failed, two
	snapshots differ, there is no NIC to use, *--gpu* names no GPU of the node (an
	ordinal names none), an export was not found, or gdrd refused, as it does a
	baseline from a faulty node.

*2*
	gdrctl could not ask, for example because the command line is malformed, a
	snapshot cannot be read or gdrd is not running.

Once exec or share has started its command, the status is the command's. If it cannot
start the command, the status is 126 or 127, as in a shell.

# SEE ALSO

*gdrd*(8), *gdrd.conf*(5), *libgdrclient*(3)

The manual is in /usr/share/doc/gdrd/docs. There, concepts.md explains the terms,
findings.md every finding's code, and gdrctl.md the JSON output.
