/* OfferIpc, RetractIpc and FetchIpc of io.gdrd.broker, which serve libgdrshare.so, and the listing
 * of the processes that use them. daemon/broker/ipc_exporters.h explains the mechanism. */
#pragma once

#include "daemon/api/api.h"

typedef bool IpcExporterFilter(const IpcExporter *exporter, const void *context);

/* Writes `ipc_exporters` into the reply, unless `filter` accepts none. */
void reply_with_ipc_exporters(Call *call, bool is_for_operator, IpcExporterFilter *filter,
                              const void *context);
