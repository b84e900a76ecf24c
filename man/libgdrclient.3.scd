libgdrclient(3)

# NAME

libgdrclient - share GPU memory through gdrd, and register it with a NIC

# SYNOPSIS

```
#include <gdrclient.h>

cc program.c $(pkg-config --cflags --libs gdrclient)
```

# DESCRIPTION

@BODY@

# ENVIRONMENT

*GDRD_SOCKET*
	gdrd's socket. Without it, /run/gdrd/gdrd.sock is tried, and then the
	socket of *gdrd --user*.

*GDRD_KEY*, *GDRD_KEY_FILE*
	A key from *gdrctl keygen*, or a file with one. Workloads that hold the same
	key share their names.

# EXAMPLE

```
gdrclient_open(NULL, &client, &error);

/* In one container */
gdrclient_alloc(client, 0, size, NULL, &buffer, &error);
gdrclient_publish(client, buffer, "weights", NULL, &error);

/* In another */
gdrclient_import(client, "weights", 0, NULL, &buffer, &error);
```

# SEE ALSO

*gdrctl*(1), *gdrd*(8), and docs/library.md in /usr/share/doc/gdrd
