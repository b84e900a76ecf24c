/* Finds gdrd's socket and connects to it.
 *
 * Under systemd or the keeper, the socket stays open while gdrd restarts. Otherwise nothing listens
 * for a moment, and the client waits up to RESTART_MS for gdrd to return. It does so only if there
 * is a sign that gdrd was here, so that a node without gdrd gives its error at once. A gdrd that
 * crashed has left its socket, one that was stopped has left a trace (see socket_path.h), and a
 * client that has been connected before needs neither. If that client waits with a timeout, gdrd
 * has until the end of it. */
#pragma once

#include "client/core/deadline.h"
#include "proto/varlink/socket_path.h"

/* Returns `named_path` or, if that is NULL, the path in the role's environment variable, or NULL.
 */
const char *daemon_named_path(SocketRole role, const char *named_path);
/* Connects to the path that daemon_named_path() gives. Without one, it tries the system's gdrd and
 * then the user's own. It appends the path that worked to `path`, and gives the socket in `ret`. */
int daemon_connect(SocketRole role, const char *named_path, Deadline *deadline, Text *path,
                   int *ret, Error *error);
/* Connects again to a path that daemon_connect() gave. */
int daemon_reconnect(SocketRole role, const char *path, Deadline *deadline, int *ret, Error *error);
/* Whether a socket has been named or gdrd is installed here, so that its absence is a fault. */
bool daemon_is_expected(const char *named_path);
