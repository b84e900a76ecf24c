/* The handlers of gdrctl's commands. To add a command, declare its handler here, give it a row in
 * command_line.c, and describe it in man/gdrctl.1.scd. If it prints JSON of its own, describe that
 * in proto/formats/gdrctl.varlink. */
#pragma once

#include "client/gdrctl/invocation.h"

/* node.c */
CommandHandler command_status;
CommandHandler command_topo;
CommandHandler command_doctor;
CommandHandler command_check;
CommandHandler command_baseline;

/* explain.c */
CommandHandler command_explain;

/* settings.c */
CommandHandler command_env_library;
CommandHandler command_exec;

/* share.c */
CommandHandler command_env_share;
CommandHandler command_share;

/* compare.c */
CommandHandler command_diff;
CommandHandler command_watch;

/* fleet.c */
CommandHandler command_fleet;

/* snapshot.c */
CommandHandler command_snapshot;

/* operator.c */
CommandHandler command_metrics;
CommandHandler command_reload;
CommandHandler command_rescan;

/* transfer.c */
CommandHandler command_put;
CommandHandler command_get;
CommandHandler command_route;

/* space.c */
CommandHandler command_ls;
CommandHandler command_rm;
CommandHandler command_keygen;

/* ../verify/rdma.c and ../verify/share.c */
CommandHandler command_verify_rdma;
CommandHandler command_verify_share;
