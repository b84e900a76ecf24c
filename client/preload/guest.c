#include "client/preload/guest.h"

#include <fcntl.h>

#include "common/io.h"
#include "common/text.h"
#include "common/thread.h"

#define LINE_PREFIX "libgdrshare[%d]: "

/* NULL for no log. An absolute path names a file, and any other value stands for standard error. */
static const char *log_setting;

/* The variable is read at the start, because getenv() is not safe beside another thread's setenv().
 */
__attribute__((constructor)) static void read_log_setting(void) {
    const char *value = secure_getenv(LOG_VARIABLE);
    if (value && value[0] != '\0' && !string_equal(value, "0"))
        log_setting = strdup(value);
}

/* The file is opened for each line, so there is no descriptor that the program could close. */
static bool append_to_file(const Text *line) {
    static atomic_bool has_warned;
    AUTO_CLOSE int file =
        open(log_setting, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY, 0666);
    int r = file < 0 ? negative_errno() : fd_write_all(file, line->data, line->length);
    if (r < 0 && !atomic_exchange(&has_warned, true)) {
        AUTO_TEXT note = {0};
        text_printf(&note,
                    LINE_PREFIX "the log goes to standard error, because " LOG_VARIABLE
                                "=%s cannot be written: %s\n",
                    getpid(), log_setting, strerror(-r));
        (void)fd_write_all(STDERR_FILENO, note.data, note.length);
    }
    return r >= 0;
}

static void write_line(bool is_warning, const char *format, va_list values) PRINTF_LIKE(2, 0);
static void write_line(bool is_warning, const char *format, va_list values) {
    INTERLUDE;
    AUTO_TEXT line = {0};
    text_printf(&line, LINE_PREFIX, getpid());
    text_vprintf(&line, format, values);
    text_append(&line, "\n");
    bool is_in_file = string_after(log_setting, "/") && append_to_file(&line);
    if (!is_in_file || is_warning)
        (void)fd_write_all(STDERR_FILENO, line.data, line.length);
}

void guest_log(const char *format, ...) {
    if (!log_setting)
        return;
    va_list values;
    va_start(values, format);
    write_line(false, format, values);
    va_end(values);
}

void guest_warn_once(atomic_bool *has_warned, const char *format, ...) {
    bool is_first = !atomic_exchange(has_warned, true);
    if (!is_first && !log_setting)
        return;
    va_list values;
    va_start(values, format);
    write_line(is_first, format, values);
    va_end(values);
}

int guest_start_thread(void *(*run)(void *unused)) {
    pthread_t thread;
    int r = thread_start(&thread, NULL, run, NULL);
    if (r == 0)
        pthread_detach(thread);
    return r;
}

Interlude interlude_begin(void) {
    Interlude interlude = {.saved_errno = errno};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &interlude.cancel_state);
    return interlude;
}

void interlude_end(const Interlude *interlude) {
    pthread_setcancelstate(interlude->cancel_state, NULL);
    errno = interlude->saved_errno;
}
