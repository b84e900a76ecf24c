/* The baseline for a lookup: a process that answers each byte with a byte and one descriptor. */
#pragma once

/* To be called before CUDA starts. Returns the connection. */
int bare_server_start(void);
void bare_server_give(int connection, int fd);
int bare_server_ask(int connection);
