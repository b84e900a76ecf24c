/* Reads the requests on a rank's socket, and answers them. proto/formats/relay.varlink has them. */
#pragma once

#include "daemon/relay/rank.h"

/* Serves a rank that gdrd has admitted, until its socket closes. Takes `socket`. */
void requests_serve(Relay *relay, json_object *admission, int socket);
