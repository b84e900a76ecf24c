#include "client/core/view.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <link.h>
#include <linux/capability.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include "client/core/devices.h"
#include "common/driver/verbs_driver.h"
#include "common/errno_name.h"
#include "common/io.h"
#include "common/namespaces.h"
#include "proto/io.gdrd.node.h"
#include "proto/types/gid.h"
#include "proto/types/pci_address.h"
#include "proto/types/software.h"
#include "proto/types/wire_limits.h"

#define SYSFS_NICS "/sys/class/infiniband"
#define SYSFS_VERBS_NODES "/sys/class/infiniband_verbs"
#define SYSTEM_LIBRARY_FOLDERS                                                                     \
    "/usr/local/lib:/usr/lib/x86_64-linux-gnu:/usr/lib/aarch64-linux-gnu:/usr/lib64"

/* Returns "ok", or the name of the errno. */
static const char *try_open(const char *path, int mode) {
    AUTO_CLOSE int fd = open(path, mode | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    return fd >= 0 ? "ok" : errno_name(errno);
}

bool view_can_open(const char *path, int mode) {
    return string_equal(try_open(path, mode), "ok");
}

static void write_problem(Writer *writer, JsonKey key, const Error *error) {
    writer_begin_object(writer, key);
    writer_string(writer, FIELD_MESSAGE, error->message);
    writer_string(writer, FIELD_REMEDY, error->remedy);
    writer_end_object(writer);
}

static void write_gpus(Writer *writer) {
    const Cuda *cuda = NULL;
    Error error;
    int count = 0;
    int r = cuda_get(&cuda, &error);
    if (r >= 0)
        cuda->cuDeviceGetCount(&count);
    writer_begin_array(writer, FIELD_GPUS);
    for (int ordinal = 0; ordinal < count && ordinal < VIEW_GPUS_MAX; ordinal++) {
        DeviceNames names;
        r = device_get_names(cuda, ordinal, &names, &error);
        if (r < 0)
            break;
        writer_begin_object(writer, NO_KEY);
        writer_string(writer, FIELD_UUID, names.uuid.text);
        writer_string(writer, FIELD_PCI, names.pci.text);
        writer_end_object(writer);
    }
    writer_end_array(writer);
    if (r < 0)
        write_problem(writer, FIELD_CUDA_PROBLEM, &error);
}

typedef struct {
    struct dirent **items;
    size_t count;
} Listing;

/* This holds what is gathered once and used for every NIC. */
typedef struct {
    Writer *writer;
    const Verbs *verbs; /* NULL if libibverbs was not asked for, or did not load */
    struct ibv_device **devices;
    struct ifaddrs *addresses;
    bool knows_addresses;
    Listing nodes; /* uverbs0 and so on */
    char **owners; /* for each of `nodes`, the name of its device, or NULL */
} NicSurvey;

static int is_not_dot_file(const struct dirent *item) {
    return item->d_name[0] != '.';
}

static Listing list_folder(const char *path) {
    Listing listing = {0};
    int count = scandir(path, &listing.items, is_not_dot_file, versionsort);
    listing.count = count > 0 ? (size_t)count : 0;
    return listing;
}

static void listing_release(Listing *listing) {
    FOR_EACH (item, listing->items, listing->count)
        free(*item);
    free(listing->items);
}

#define AUTO_LISTING AUTO(listing_release) Listing

/* Reads the first line of `folder`/`name` into `line` and returns it, or NULL on failure. */
static const char *read_line(Text *line, const char *folder, const char *name) {
    AUTO_TEXT path = {0};
    text_printf(&path, "%s/%s", folder, name);
    text_truncate(line, 0);
    if (file_read_all(text_string(&path), 4 * KIB, line) < 0)
        return NULL;
    text_truncate(line, strcspn(text_string(line), "\n"));
    return text_string(line);
}

/* If the interfaces' addresses cannot be listed, every GID is taken for this namespace's. */
static bool is_own_address(const NicSurvey *survey, const Gid *gid) {
    for (const struct ifaddrs *item = survey->addresses; item; item = item->ifa_next) {
        const void *address = item->ifa_addr;
        int family = address ? item->ifa_addr->sa_family : AF_UNSPEC;
        if (family == AF_INET && gid_is_ipv4(gid) &&
            memcmp(&((const struct sockaddr_in *)address)->sin_addr, gid->bytes + 12, 4) == 0)
            return true;
        if (family == AF_INET6 &&
            memcmp(&((const struct sockaddr_in6 *)address)->sin6_addr, gid->bytes, 16) == 0)
            return true;
    }
    return !survey->knows_addresses;
}

/* When RDMA devices are shared between network namespaces, the GID table also has the entries of
 * other namespaces. This process cannot send from those, so they give false. */
static bool read_own_gid(const NicSurvey *survey, const char *port, const char *slot, Gid *gid) {
    AUTO_TEXT name = {0};
    AUTO_TEXT line = {0};
    text_printf(&name, "gids/%s", slot);
    if (gid_parse(read_line(&line, port, text_string(&name)), gid) < 0 || gid_is_empty(gid))
        return false;
    text_truncate(&name, 0);
    text_printf(&name, "gid_attrs/types/%s", slot);
    const char *type = read_line(&line, port, text_string(&name));
    gid->index = (unsigned)strtoul(slot, NULL, 10);
    gid->is_roce_v2 = string_equal(type, "RoCE v2");
    if (!type)
        return false;
    if (!gid_is_link_local(gid))
        return is_own_address(survey, gid);
    /* A link-local GID need not be an interface's address, so look for the interface itself. */
    text_truncate(&name, 0);
    text_printf(&name, "gid_attrs/ndevs/%s", slot);
    return if_nametoindex(string_or(read_line(&line, port, text_string(&name)), "")) != 0;
}

static void write_gids(const NicSurvey *survey, const char *port, bool is_roce) {
    Writer *writer = survey->writer;
    AUTO_TEXT folder = {0};
    text_printf(&folder, "%s/gids", port);
    AUTO_LISTING slots = is_roce ? list_folder(text_string(&folder)) : (Listing){0};
    size_t count = 0;
    writer_begin_array(writer, FIELD_GIDS);
    FOR_EACH (slot, slots.items, slots.count) {
        Gid gid;
        if (!read_own_gid(survey, port, (*slot)->d_name, &gid) || ++count > VIEW_GIDS_MAX)
            continue;
        writer_begin_object(writer, NO_KEY);
        writer_uint(writer, FIELD_INDEX, gid.index);
        writer_string(writer, FIELD_GID, gid_format(&gid).text);
        writer_bool(writer, FIELD_V2, gid.is_roce_v2);
        writer_end_object(writer);
    }
    writer_end_array(writer);
    writer_bool(writer, FIELD_GIDS_ARE_WHOLE, slots.count > 0 && count <= VIEW_GIDS_MAX);
}

static void write_ports(const NicSurvey *survey, const char *name, bool is_open) {
    Writer *writer = survey->writer;
    AUTO_TEXT folder = {0};
    AUTO_TEXT line = {0};
    text_printf(&folder, SYSFS_NICS "/%s/ports", name);
    AUTO_LISTING ports = is_open ? list_folder(text_string(&folder)) : (Listing){0};
    writer_begin_array(writer, FIELD_PORTS);
    FOR_EACH (item, ports.items, u64_min(ports.count, VIEW_PORTS_MAX)) {
        AUTO_TEXT port = {0};
        text_printf(&port, "%s/%s", text_string(&folder), (*item)->d_name);
        writer_begin_object(writer, NO_KEY);
        writer_uint(writer, FIELD_NUMBER, (uint16_t)strtoul((*item)->d_name, NULL, 10));
        writer_string(writer, FIELD_STATE, read_line(&line, text_string(&port), "state"));
        const char *layer = read_line(&line, text_string(&port), "link_layer");
        writer_string(writer, FIELD_LINK_LAYER, layer);
        write_gids(survey, text_string(&port), string_equal(layer, "Ethernet"));
        writer_end_object(writer);
    }
    writer_end_array(writer);
}

/* A subfunction's parent is an auxiliary device, so this climbs to the nearest PCI function. */
static void write_pci(Writer *writer, const char *name) {
    char path[PATH_MAX];
    AUTO_TEXT link = {0};
    text_printf(&link, SYSFS_NICS "/%s/device", name);
    if (!realpath(text_string(&link), path))
        return;
    for (char *slash; (slash = strrchr(path, '/')); *slash = '\0') {
        PciAddress address;
        if (pci_address_parse(slash + 1, &address) == 0) {
            writer_string(writer, FIELD_PCI, pci_address_format(address).text);
            return;
        }
    }
}

/* Without memory the owners stay unknown, as they do if sysfs cannot be read. */
static void read_owners(NicSurvey *survey) {
    survey->owners = calloc(survey->nodes.count + 1, sizeof(char *));
    for (size_t i = 0; survey->owners && i < survey->nodes.count; i++) {
        AUTO_TEXT folder = {0};
        AUTO_TEXT line = {0};
        text_printf(&folder, SYSFS_VERBS_NODES "/%s", survey->nodes.items[i]->d_name);
        const char *owner = read_line(&line, text_string(&folder), "ibdev");
        survey->owners[i] = owner ? strdup(owner) : NULL;
    }
}

static const char *find_node(const NicSurvey *survey, const char *name) {
    for (size_t i = 0; survey->owners && i < survey->nodes.count; i++)
        if (string_equal(survey->owners[i], name))
            return survey->nodes.items[i]->d_name;
    return NULL;
}

static const char *try_open_node(const char *node) {
    AUTO_TEXT path = {0};
    text_printf(&path, "/dev/infiniband/%s", node);
    return try_open(text_string(&path), O_RDWR);
}

static struct ibv_device *find_device(const NicSurvey *survey, const char *name) {
    for (struct ibv_device **device = survey->devices; device && *device; device++)
        if (string_equal((*device)->name, name))
            return *device;
    return NULL;
}

/* Opens the device through libibverbs, and returns "ok" or the name of the errno. It also probes
 * for dma-buf, because the provider in this process's image may be older than the host's. */
static const char *ask_provider(const NicSurvey *survey, struct ibv_device *device) {
    const Verbs *verbs = survey->verbs;
    struct ibv_context *context = verbs->ibv_open_device(device);
    if (!context)
        return errno_name(errno);
    writer_string(survey->writer, FIELD_DMABUF_PROBE,
                  verbs->ibv_reg_dmabuf_mr ? verbs_probe_dmabuf(verbs, context) : "EOPNOTSUPP");
    verbs->ibv_close_device(context);
    return "ok";
}

/* The device node is opened directly first, because libibverbs can report a denial as ENOENT. */
static void write_nic(const NicSurvey *survey, const char *name) {
    Writer *writer = survey->writer;
    const char *node = find_node(survey, name);
    struct ibv_device *device = find_device(survey, name);
    const char *result = device ? "ok" : "ENOENT";
    if (node)
        result = try_open_node(node);

    writer_begin_object(writer, NO_KEY);
    writer_string(writer, FIELD_NAME, name);
    writer_string(writer, FIELD_NODE, node);
    write_pci(writer, name);
    if (device && string_equal(result, "ok"))
        result = ask_provider(survey, device);
    writer_string(writer, FIELD_OPEN, result);
    if (survey->verbs)
        writer_bool(writer, FIELD_HAS_PROVIDER, device != NULL);
    write_ports(survey, name, string_equal(result, "ok"));
    writer_end_object(writer);
}

/* A host with virtual functions can have more NICs than a view holds. They are then taken in this
 * order. */
typedef enum {
    RANK_OPEN_PHYSICAL,
    RANK_OPEN_WITH_ADDRESS,
    RANK_OPEN,
    RANK_PHYSICAL,
    RANK_OTHER,
    RANK_COUNT,
} NicRank;

static bool has_own_address(const NicSurvey *survey, const char *folder) {
    AUTO_TEXT port = {0};
    text_printf(&port, "%s/ports/1", folder);
    for (unsigned slot = 0; slot < VIEW_GIDS_MAX; slot++) {
        char name[16];
        snprintf(name, sizeof name, "%u", slot);
        Gid gid;
        if (read_own_gid(survey, text_string(&port), name, &gid) && !gid_is_link_local(&gid))
            return true;
    }
    return false;
}

static bool has_file(const char *folder, const char *name) {
    AUTO_TEXT path = {0};
    text_printf(&path, "%s/%s", folder, name);
    return access(text_string(&path), F_OK) == 0;
}

static NicRank rank_nic(const NicSurvey *survey, const char *name) {
    AUTO_TEXT text = {0};
    text_printf(&text, SYSFS_NICS "/%s", name);
    const char *folder = text_string(&text);
    const char *node = find_node(survey, name);
    bool is_physical = !has_file(folder, "device/physfn") && !has_file(folder, "device/sfnum");
    if (!node || !string_equal(try_open_node(node), "ok"))
        return is_physical ? RANK_PHYSICAL : RANK_OTHER;
    if (is_physical)
        return RANK_OPEN_PHYSICAL;
    return has_own_address(survey, folder) ? RANK_OPEN_WITH_ADDRESS : RANK_OPEN;
}

static void write_listed_nics(const NicSurvey *survey, const Listing *names) {
    AUTO_FREE NicRank *ranks =
        names->count > VIEW_NICS_MAX ? calloc(names->count, sizeof(NicRank)) : NULL;
    for (size_t i = 0; ranks && i < names->count; i++)
        ranks[i] = rank_nic(survey, names->items[i]->d_name);
    size_t written = 0;
    for (NicRank rank = 0; rank < RANK_COUNT; rank++)
        for (size_t i = 0; i < names->count; i++)
            if (rank == (ranks ? ranks[i] : 0) && written++ < VIEW_NICS_MAX)
                write_nic(survey, names->items[i]->d_name);
}

static void load_verbs(NicSurvey *survey) {
    Error error;
    if (verbs_get(&survey->verbs, &error) < 0) {
        survey->verbs = NULL;
        write_problem(survey->writer, FIELD_VERBS_PROBLEM, &error);
        return;
    }
    survey->devices = survey->verbs->ibv_get_device_list(NULL);
}

/* The NICs are those in sysfs or, if that shows none, those that libibverbs lists. */
static void write_nics(Writer *writer, bool asks_verbs) {
    NicSurvey survey = {.writer = writer, .nodes = list_folder(SYSFS_VERBS_NODES)};
    if (asks_verbs)
        load_verbs(&survey);
    read_owners(&survey);
    survey.knows_addresses = getifaddrs(&survey.addresses) == 0;

    AUTO_LISTING names = list_folder(SYSFS_NICS);
    writer_begin_array(writer, FIELD_NICS);
    write_listed_nics(&survey, &names);
    for (size_t i = 0; names.count == 0 && survey.devices && survey.devices[i] && i < VIEW_NICS_MAX;
         i++)
        write_nic(&survey, survey.devices[i]->name);
    writer_end_array(writer);

    if (survey.devices)
        survey.verbs->ibv_free_device_list(survey.devices);
    if (survey.addresses)
        freeifaddrs(survey.addresses);
    FOR_EACH (owner, survey.owners, survey.nodes.count)
        free(*owner);
    free(survey.owners);
    listing_release(&survey.nodes);
}

/* The kernel honours CAP_IPC_LOCK only in the initial user namespace. */
static bool can_lock_beyond_the_limit(void) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{0}};
    return syscall(SYS_capget, &header, sets) == 0 && (sets[0].effective >> CAP_IPC_LOCK & 1) &&
           is_in_host_user_namespace();
}

static void write_limits(Writer *writer) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0) {
        writer_optional_uint(writer, FIELD_MEMLOCK, limit.rlim_cur <= WIRE_NUMBER_MAX,
                             limit.rlim_cur);
        writer_bool(writer, FIELD_LOCKS_FREELY,
                    limit.rlim_cur > WIRE_NUMBER_MAX || can_lock_beyond_the_limit());
    }
    /* A tmpfs without a size limit reports 0 blocks. */
    struct statvfs shm;
    if (statvfs("/dev/shm", &shm) == 0)
        writer_uint(writer, FIELD_SHM_SIZE,
                    shm.f_blocks > 0 ? u64_min(shm.f_blocks * shm.f_frsize, WIRE_NUMBER_MAX)
                                     : WIRE_NUMBER_MAX);
}

bool view_opens_imex_channel(void) {
    glob_t channels;
    bool opens = false;
    if (glob("/dev/nvidia-caps-imex-channels/channel*", 0, NULL, &channels) != 0)
        return false;
    for (size_t i = 0; !opens && i < channels.gl_pathc; i++)
        opens = view_can_open(channels.gl_pathv[i], O_RDONLY);
    globfree(&channels);
    return opens;
}

/* Finds the file that this process has loaded under `soname`, or else the first in LD_LIBRARY_PATH
 * and the usual folders. It loads nothing, because that would run the library's constructors. */
static bool find_library(const char *soname, char path[static PATH_MAX]) {
    void *loaded = dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);
    if (loaded) {
        struct link_map *map = NULL;
        bool is_found = dlinfo(loaded, RTLD_DI_LINKMAP, &map) == 0 && realpath(map->l_name, path);
        dlclose(loaded);
        return is_found;
    }
    AUTO_TEXT folders = {0};
    text_printf(&folders, "%s:" SYSTEM_LIBRARY_FOLDERS, string_or(getenv("LD_LIBRARY_PATH"), ""));
    char *rest = folders.data;
    for (const char *folder; (folder = strsep(&rest, ":"));) {
        AUTO_TEXT candidate = {0};
        text_printf(&candidate, "%s/%s", folder, soname);
        if (folder[0] && realpath(text_string(&candidate), path))
            return true;
    }
    return false;
}

/* NCCL and NVSHMEM put their version in the file's name, except in Python wheels. */
static void write_versions(Writer *writer) {
    static const struct {
        Software software;
        const char *soname;
    } libraries[] = {{SOFTWARE_NCCL, "libnccl.so.2"}, {SOFTWARE_NVSHMEM, "libnvshmem_host.so.3"}};
    writer_begin_object(writer, FIELD_VERSIONS);
    FOR_EACH_ELEMENT (library, libraries) {
        char path[PATH_MAX];
        const char *suffix =
            find_library(library->soname, path) ? strstr(basename(path), ".so.") : NULL;
        if (suffix && strchr(suffix + strlen(".so."), '.'))
            writer_string(writer, map_key(software_name(library->software)),
                          suffix + strlen(".so."));
    }
    writer_end_object(writer);
}

static int is_preload(struct dl_phdr_info *library, size_t size, void *context) {
    (void)size;
    (void)context;
    return string_equal(basename(library->dlpi_name), PRELOAD_LIBRARY);
}

static void write_isolation(Writer *writer) {
    if (access("/proc/self/ns/pid", F_OK) == 0)
        writer_bool(writer, FIELD_OWN_PIDS, !is_in_host_pid_namespace());
    writer_bool(writer, FIELD_HAS_PRELOAD, dl_iterate_phdr(is_preload, NULL));
}

void view_write_fields(Writer *writer, unsigned asks) {
    char hostname[HOST_NAME_MAX + 1] = "";
    if (gethostname(hostname, sizeof hostname - 1) == 0)
        writer_string(writer, FIELD_HOSTNAME, hostname);
    if (asks & VIEW_ASKS_CUDA)
        write_gpus(writer);
    write_nics(writer, asks & VIEW_ASKS_VERBS);
    write_limits(writer);
    writer_bool(writer, FIELD_RDMA_CM, view_can_open("/dev/infiniband/rdma_cm", O_RDWR));
    writer_bool(writer, FIELD_IMEX_CHANNEL, view_opens_imex_channel());
    write_isolation(writer);
    write_versions(writer);
}
