/* The name of gdrd's plugin for NCCL, and which of NCCL's protocols it can carry. */
#pragma once

#include "common/base.h"

#define NCCL_PLUGIN_FILE "libnccl-net-gdrd.so"
/* NCCL logs this as "NET/gdrd", and NCCL_NET selects the plugin by it. */
#define NCCL_PLUGIN_NET_NAME "gdrd"
/* This variable takes the path of the file. */
#define NCCL_PLUGIN_PATH_VARIABLE "NCCL_NET_PLUGIN"
#define NCCL_PROTO_VARIABLE "NCCL_PROTO"
#define NCCL_PLUGIN_PROTOCOLS "LL,Simple"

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
