/* Which files make up a snapshot. */
#pragma once

#include "daemon/probe/file_reader.h"

/* Opens no device, and waits on no GPU driver. */
void collect_host_files(FileReader *reader);
/* The GPU driver answers these under its own lock, so they can hang with it. */
void collect_gpu_driver_files(FileReader *reader);
