#include "daemon/main/daemon.h"

#include "common/program/core_dumps.h"
#include "common/program/log.h"
#include "common/program/program.h"
#include "daemon/api/interfaces.h"
#include "daemon/loop/helper_log.h"

static void apply_config(void *context, const Config *previous) {
    Daemon *daemon = context;
    const Config *config = &daemon->config.current;
    /* The ledger takes one of the store's entries. */
    size_t entries = daemon->store.capacity;
    Capacity capacity = capacity_measure(entries > 0 ? u64_min(entries - 1, STORE_SLOTS_MAX) : 0);
    Limits limits = config->limits;
    limits_fit(&limits, &capacity);
    quotas_set_limits(&daemon->quotas, &limits);
    daemon->broker.allows_copies = config->allows_copies && !daemon->arguments->refuses_copies;
    daemon->broker.allows_persistence = config->allows_persistence;
    daemon->broker.relay.route = config->relay_route;
    helpers_set_driver_root(config->driver_root);
    ledger_keep_config(daemon->store.ledger, config->text);
    if (!previous)
        return;

    bool has_other_drivers =
        !string_equal(string_or(config->driver_root, ""), string_or(previous->driver_root, ""));
    scanner_refresh(&daemon->scanner, has_other_drivers);
    report_files_update_metrics(&daemon->report_files);
}

static GpuPresence find_gpu(const void *scanner, const GpuUuid *gpu) {
    Truth has_gpu = scanner_has_gpu(scanner, gpu);
    if (has_gpu == TRUTH_UNKNOWN)
        return GPU_UNSURE;
    return has_gpu == TRUTH_YES ? GPU_PRESENT : GPU_ABSENT;
}

static void connect_parts(Daemon *daemon) {
    const Arguments *arguments = daemon->arguments;
    daemon->config = (LiveConfig){.loop = daemon->loop,
                                  .source = arguments->config,
                                  .apply = apply_config,
                                  .context = daemon};
    broker_init(&daemon->broker, daemon->loop, &daemon->quotas, &daemon->store,
                (GpuFinder){.find = find_gpu, .context = &daemon->scanner});
    daemon->scanner = (Scanner){.loop = daemon->loop,
                                .settings = arguments->scan,
                                .config = &daemon->config.current,
                                .adds_config = config_source_has_files(&arguments->config)};
    daemon->sampler = (Sampler){.scanner = &daemon->scanner};
    daemon->metrics = (MetricsSources){.config = &daemon->config,
                                       .scanner = &daemon->scanner,
                                       .registry = &daemon->broker.registry,
                                       .audit = &daemon->audit};
    daemon->report_files = (ReportFiles){.sources = &daemon->metrics, .sampler = &daemon->sampler};
    daemon->answers = (AnswerCache){.lock = PTHREAD_MUTEX_INITIALIZER};
    daemon->api = (Api){.config = &daemon->config,
                        .scanner = &daemon->scanner,
                        .sampler = &daemon->sampler,
                        .broker = &daemon->broker,
                        .audit = &daemon->audit,
                        .metrics = &daemon->metrics,
                        .answers = &daemon->answers};
    daemon->rpc = (RpcServer){.loop = daemon->loop,
                              .quotas = &daemon->quotas,
                              .service = &api_service,
                              .context = &daemon->api};
}

/* Peers are watched with edge triggers. libevent ignores those in silence if a variable such as
 * EVENT_NOEPOLL has made it choose poll(), and the loop then spins on a half-closed connection. */
static struct event_base *make_loop(void) {
    struct event_config *config = event_config_new();
    if (!config)
        return NULL;
    event_config_require_features(config, EV_FEATURE_ET);
    event_config_set_flag(config, EVENT_BASE_FLAG_IGNORE_ENV);
    struct event_base *loop = event_base_new_with_config(config);
    event_config_free(config);
    return loop;
}

/* libevent would write to standard error itself. */
static void log_for_libevent(int severity, const char *message) {
    log_line(severity == EVENT_LOG_ERR ? LOG_LEVEL_ERROR : LOG_LEVEL_WARNING, "libevent: %s",
             message);
}

int daemon_init(Daemon *daemon, const Arguments *arguments, const Activation *activation,
                Error *error) {
    log_never_block();
    event_set_log_callback(log_for_libevent);
    program_remember_location();
    int r = core_dumps_forbid(error);
    if (r < 0)
        return r;
    daemon->arguments = arguments;
    daemon->loop = make_loop();
    if (!daemon->loop)
        return error_set_errno(error, errno, "make the event loop");
    connect_parts(daemon);

    r = rpc_server_init(&daemon->rpc, error);
    if (r < 0)
        return r;
    r = helper_log_open(daemon->loop, error);
    if (r < 0)
        return r;
    r = notifier_init(&daemon->notifier, daemon->loop, activation->notify_socket, error);
    if (r < 0)
        return r;
    size_t capacity = daemon->notifier.socket >= 0 ? activation->store_capacity : 0;
    AUTO_CLOSE int ledger_fd = activation_find(activation, LEDGER_NAME);
    AUTO_CLOSE int reader_ledger_fd = activation_find(activation, READER_LEDGER_NAME);
    r = store_open(&daemon->store, &daemon->notifier, capacity, ledger_fd, reader_ledger_fd, error);
    if (r < 0)
        return r;
    const Ledger *ledger = daemon->store.ledger;
    return live_config_start(&daemon->config, ledger->has_config ? ledger->config : NULL, error);
}

void daemon_release(Daemon *daemon) {
    if (!daemon->loop)
        return;
    rpc_server_release(&daemon->rpc);
    answer_cache_release(&daemon->answers);
    broker_release(&daemon->broker);
    notifier_release(&daemon->notifier);
    store_release(&daemon->store);
    /* Only their rates keep accounts alive by now, so this frees them all. */
    quotas_start_minute(&daemon->quotas);
    report_files_release(&daemon->report_files);
    sampler_release(&daemon->sampler);
    scanner_release(&daemon->scanner);
    live_config_release(&daemon->config);
    helper_log_close();
    event_base_free(MOVE(daemon->loop));
}
