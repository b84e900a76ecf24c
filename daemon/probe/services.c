#include "daemon/probe/services.h"

#include <glob.h>

#include "common/io.h"
#include "common/namespaces.h"

static bool has_process(const glob_t *names, const char *name) {
    for (size_t i = 0; i < names->gl_pathc; i++) {
        AUTO_TEXT command = {0};
        if (file_read_all(names->gl_pathv[i], KIB, &command) == 0 &&
            string_equal(string_after(text_string(&command), name), "\n"))
            return true;
    }
    return false;
}

void services_probe(json_object *probes) {
    json_object *host = json_object_new_object();
    if (!host)
        return;
    json_object_object_add(probes, "host", host);
    bool is_contained = !is_in_host_pid_namespace();
    json_object_object_add(host, "contained", json_object_new_boolean(is_contained));

    /* With hidepid, other users' processes are missing too. */
    glob_t names;
    if (is_contained || access("/proc/1/comm", R_OK) < 0 ||
        glob("/proc/[0-9]*/comm", GLOB_NOSORT, NULL, &names) != 0)
        return;
    json_object_object_add(host, "imex",
                           json_object_new_boolean(has_process(&names, "nvidia-imex")));
    /* The kernel keeps 15 characters of a name. */
    json_object_object_add(host, "fabric_manager",
                           json_object_new_boolean(has_process(&names, "nv-fabricmanage")));
    globfree(&names);
}
