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
	The path of gdrd's socket. If it is not set, the library tries /run/gdrd/gdrd.sock
	and then the socket of *gdrd --user*.

*GDRD_KEY*, *GDRD_KEY_FILE*
	A key from *gdrctl keygen*, or a file that holds one. All processes with the same
	key see the same names.

*GDRD_DEADLINE*
	How many seconds each call may take, such as 5 or 0.5, unless the program sets a
	deadline.

*GDRD_SPIN*
	If this is 0, an import or a copy that waits for gdrd, and a channel that waits for
	its other end, sleep at once, instead of polling first.

# EXAMPLE

/usr/share/doc/gdrd/docs/library.md has a whole program, and lists the error codes.

# SEE ALSO

*gdrctl*(1), *gdrd*(8)
