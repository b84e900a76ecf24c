gdrd(8)

# NAME

gdrd - GPUDirect RDMA detection and GPU memory broker

# SYNOPSIS

*gdrd* [_OPTION_]...

# DESCRIPTION

gdrd tells whether each NIC can reach each GPU's memory, and if not, why. It chooses
the NICs that each GPU should use, and passes GPU memory between containers. One
gdrd runs on each node. It stays in the foreground and never changes the host's
settings.

Under systemd, the buffers that clients have published survive a crash and
*systemctl restart gdrd*, but not *systemctl stop*. Elsewhere, use *--keep*, or they
end with gdrd. Existing mappings stay valid either way.

While NCCL jobs use gdrd's plugin, a helper named gdrd-relay carries their messages.
It goes on when gdrd ends, and exits by itself after its last job.

# OPTIONS

*--user*
	Serve only this user, without root. Clients find the sockets by themselves.

*--keep*
	Run as the keeper: hold the sockets and the published buffers, and serve from a
	child process. The keeper restarts that server if it crashes or hangs, and passes
	it all other options. The buffers end with the keeper.

*--replace*
	With *--keep*, take over the sockets and buffers of the keeper that runs with the
	same socket paths. If this fails, that keeper goes on. If there is none, start as
	usual. A keeper that has been replaced exits. If it was itself started with this
	option, it idles until it is stopped instead, so that nothing restarts it.

*--watchdog* _SECONDS_
	With *--keep*, restart a server that has not answered for this long. This also
	limits the server's start and each step of a replacement. The default is 30.

*--state-file* _FILE_
	With *--keep*, write *serving* to _FILE_ once this keeper's server is the one that
	answers, and later *replaced* or *stopped*. It is meant for readiness probes.
	A keeper that is killed leaves the file as it was.

*--socket* _PATH_
	Listen for workloads at _PATH_. Containers mount the folder that holds it.

*--admin-socket* _PATH_
	Listen for the operator at _PATH_. This socket reaches every tenant's buffers, so
	never mount its folder into a container.

*--config* _FILE_
	Read _FILE_ and _FILE_.d/\*.conf instead of the usual configuration.

*--check-config*
	Print the configuration's settings, or its first mistake, and exit.

*--no-copies*
	Refuse to copy memory for clients or to relay NCCL's messages, so that gdrd
	never makes a CUDA context.

*--root* _DIR_
	Describe the snapshot in _DIR_ instead of this host.

*--scan-timeout* _SECONDS_
	Limit how long a driver may take to answer during a scan. The default is 45 and
	the maximum is 100.

*--probe-socket* _PATH_
	Reach the helper that scans the node through this socket, on which systemd starts
	it. Without this option, gdrd starts the helper itself.

*--stdin*
	Serve the one connection on standard input, and then exit. *gdrctl*(1) starts its
	private daemon this way.

*--help*, *--version*
	Print the help or the version, and exit.

# LOG

gdrd logs to standard error, and its audit goes to the journal if that is where
standard error leads. It never waits for a reader that has stalled. Once 8 MiB of
lines are waiting, it drops further ones, and later logs how many are missing.

gdrd switches core dumps off for itself and its helpers, since they could hold
tenants' keys.

# SIGNALS

SIGHUP makes gdrd reload its configuration. SIGTERM and SIGINT make it exit.

A keeper passes these on to its server, and exits after it on SIGTERM and SIGINT. It
also passes on SIGQUIT, SIGUSR1 and SIGUSR2, each of which ends the server and so has
it restarted.

# EXIT STATUS

gdrd exits with 0 after SIGTERM, SIGINT or a replacement, with 2 for a mistake in the options or
the configuration, and with 1 for any other failure.

# FILES

/run/gdrd/gdrd.sock, /run/gdrd-admin/admin.sock
	The workload socket and the operator socket. With *--user* they are under
	$XDG_RUNTIME_DIR, or under /tmp if that is not set.

/run/gdrd-admin/admin.sock.keeper
	Where a keeper waits to be replaced. The name follows the operator socket's.

/run/gdrd-admin/admin.sock.generations
	Keeps generations rising through a restart, even if the clock is set back. If
	$STATE_DIRECTORY is set, as under systemd, the file is *generations* in there.

/run/gdrd-admin/admin.sock.relay
	Where a running relay waits for the next gdrd. If $STATE_DIRECTORY is set, the
	socket is *relay* in there.

/etc/gdrd/gdrd.conf
	The configuration. With *--user* it is ~/.config/gdrd/gdrd.conf.

/etc/cdi/gdrd.json
	The CDI device gdrd.io/broker=default, which gives a container the socket, the
	library and gdrctl.

# EXAMPLE

```
gdrd --user &
gdrctl status
```

# SEE ALSO

*gdrctl*(1), *gdrd.conf*(5), *libgdrclient*(3)

The manual is in /usr/share/doc/gdrd/docs. Start with concepts.md and service.md.
