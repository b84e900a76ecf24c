/* The name of gdrd's plugin for NCCL, and the variables that NCCL needs in order to use it well. */
#pragma once

#include "common/base.h"

#define NCCL_PLUGIN_FILE "libnccl-net-gdrd.so"
/* NCCL logs this as "NET/gdrd", and NCCL_NET selects the plugin by it. */
#define NCCL_PLUGIN_NET_NAME "gdrd"
/* This variable takes the path of the file. */
#define NCCL_PLUGIN_PATH_VARIABLE "NCCL_NET_PLUGIN"
#define NCCL_REF_COUNT_VARIABLE "NCCL_NET_PLUGIN_REF_COUNT"
#define NCCL_PROTO_VARIABLE "NCCL_PROTO"
#define NCCL_PLUGIN_PROTOCOLS "LL,Simple"

/* Expands F(name, value, harm) for each of the other variables. `harm` completes the sentence "With
 * this one, ...", which is said of a user's own value. It is NULL if the value is only tuning. */
#define NCCL_PLUGIN_VARIABLES(F)                                                                   \
    F("NCCL_NET", NCCL_PLUGIN_NET_NAME, "NCCL does not use the plugin")                            \
    F(NCCL_REF_COUNT_VARIABLE, "1",                                                                \
      "NCCL 2.27 to 2.29 drop the plugin with the last communicator")                              \
    F("NCCL_NET_GDR_LEVEL", "SYS", "NCCL gives the plugin host memory, which is slow")             \
    F("NCCL_CUMEM_ENABLE", "1", "NCCL's buffers cannot be exported to the relay")                  \
    F(NCCL_PROTO_VARIABLE, NCCL_PLUGIN_PROTOCOLS,                                                  \
      "the job fails, because NCCL might use LL128, which can corrupt data")                       \
    F("NCCL_NCHANNELS_PER_NET_PEER", "4", "send and receive hang unless every rank has it")        \
    F("NCCL_BUFFSIZE", "16777216", NULL)                                                           \
    F("NCCL_ALGO", "Ring", NULL)                                                                   \
    F("NCCL_THREAD_THRESHOLDS", "128 -2 4096 128 -2 4096", NULL)                                   \
    F("NCCL_P2P_NET_CHUNKSIZE", "1048576", NULL)                                                   \
    F("NCCL_LOCAL_REGISTER", "0", "ranks may disagree on which buffers are registered")            \
    F("NCCL_GRAPH_REGISTER", "0", "ranks may disagree on which buffers are registered")

/* Whether a setting such as "Tree,Ring" or "^LL128" leaves NCCL free to use `name`. */
bool nccl_list_allows(const char *list, const char *name);

/* Whether this value of NCCL_PROTO keeps every version of NCCL from the protocol LL128.
 *
 * With LL and LL128, a receiver's kernel reads a message while it is still arriving, and trusts a
 * flag in each 8 or 128 bytes. So those units must land whole. LL128 sends from the GPU, and no
 * copy between GPUs promises that of 128 bytes. LL always sends from host memory, because NCCL's
 * own thread reads the flags first. Its messages are therefore uploads of aligned words, whichever
 * route the relay has chosen. CUDA does not say in writing that those land whole, so
 * tests/gpu/test_nccl_plugin.py checks it. */
bool nccl_proto_is_safe(const char *setting);
