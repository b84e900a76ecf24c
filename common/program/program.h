/* Finding and starting gdrd's other programs. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "common/error.h"

typedef struct {
    const char *const *arguments;
    const char *const *environment;
    int error_fd; /* its standard error, or -1 to share the caller's */
} ProgramSetup;

/* Notes where this program is, so that it still finds the others after an upgrade has moved or
 * replaced its file. A program that runs for long calls this when it starts. */
void program_remember_location(void);
/* Tells whether this program's file has been moved or removed since then. */
bool program_was_replaced(void);

/* Returns the absolute path by which this program was started, or "" if that is unknown. */
const char *program_command_path(void);

/* Finds one of gdrd's programs beside this one or in the helper folder relative to it, so that a
 * build tree and a moved installation both work. */
int program_find(const char *name, char path[static PATH_MAX], Error *error);
/* Finds a library that gdrd ships for other programs to load, likewise, and returns its canonical
 * path. `build_folder` is where a build tree has it. */
int program_find_library(const char *build_folder, const char *name, char path[static PATH_MAX],
                         Error *error);
/* Starts the program whose name is `arguments[0]`. It gets one end of a socket pair as standard
 * input and output; the caller gets the other, non-blocking. */
int program_start(const char *const *arguments, pid_t *ret_pid, int *ret_socket, Error *error);
int program_start_with(const ProgramSetup *setup, pid_t *ret_pid, int *ret_socket, Error *error);
/* Replaces this process with one of gdrd's programs, found likewise. It returns only on failure. */
int program_become(const char *const *arguments, Error *error);

/* A program that program_start() has started calls this to get its socket, or a negative errno.
 * Standard input and output then lead to /dev/null, so that a library which prints cannot corrupt
 * the messages. */
int program_take_socket(void);

/* Reaps all child processes before this one exits, because a container's PID 1 may never reap
 * orphans. It gives up after a second, since a child can be stuck in a driver. */
void program_await_children(void);
