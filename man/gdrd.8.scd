gdrd(8)

# NAME

gdrd - GPUDirect RDMA detection and GPU memory broker

# SYNOPSIS

*gdrd* [_OPTION_]...

# DESCRIPTION

gdrd tells whether each NIC can reach each GPU's memory and why not, chooses the
NICs that each GPU should use, and passes GPU memory between containers. It runs
once on each node, stays in the foreground, and never changes the host.

Under systemd, exports survive a crash and *systemctl restart gdrd*, but not
*systemctl stop*. Elsewhere they end with gdrd. Mappings stay valid either way.

# OPTIONS

*--user*
	Serve this user alone, with no root, at a place that clients also try.

*--socket* _PATH_
	The socket for workloads, whose folder containers mount.

*--admin-socket* _PATH_
	The operator's socket, which reaches every space. Never mount its folder.

*--config* _FILE_
	Read _FILE_ and _FILE_.d/\*.conf in place of the usual configuration.

*--check-config*
	Print the configuration's settings, or its first mistake, and end.

*--no-copies*
	Refuse brokered copies, so that gdrd never makes a CUDA context.

*--root* _DIR_
	Describe a saved snapshot in place of this host.

*--scan-timeout* _SECONDS_
	How long a driver may take to answer: 45 by default, and at most 100.

*--probe-socket* _PATH_
	Where systemd runs the probe. Without it, gdrd starts the probe itself.

*--stdin*
	Serve the socket on standard input, then end. *gdrctl*(1) uses this.

*--help*, *--version*
	Print that, and end.

# SIGNALS

SIGHUP reloads the configuration. SIGTERM and SIGINT end gdrd.

# EXIT STATUS

0 after a signal, 2 for a mistake in the options or the configuration, and 1 for
any other failure.

# FILES

/run/gdrd/gdrd.sock, /run/gdrd-admin/admin.sock
	The two sockets. With *--user* they are under $XDG_RUNTIME_DIR, or else /tmp.

/etc/gdrd/gdrd.conf
	The configuration. With *--user* it is ~/.config/gdrd/gdrd.conf.

/etc/cdi/gdrd.json
	The CDI device gdrd.io/broker=default, which gives a container the socket,
	the library and gdrctl.

# EXAMPLE

```
gdrd --user &
gdrctl status
```

# SEE ALSO

*gdrctl*(1), *gdrd.conf*(5), *libgdrclient*(3), and the manual in
/usr/share/doc/gdrd
