/* libgdrclient in someone else's process: threads, fork, signals and careless arguments. It needs a
 * running gdrd, which test_broker.py supplies. */
#include <gdrclient.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "tests/support/check.h"

#define THREAD_COUNT 8

static gdrclient *client;
static gdrclient_options *patient;

static bool publish_number(const char *name, int number) {
    gdrclient_buffer *buffer = NULL;
    bool ok = gdrclient_alloc(client, GDRCLIENT_HOST, sizeof number, NULL, &buffer, NULL) == 0 &&
              gdrclient_buffer_write(buffer, 0, &number, sizeof number, NULL) == 0 &&
              gdrclient_publish(client, buffer, name, NULL, NULL) == 0;
    gdrclient_release(buffer);
    return ok;
}

/* Returns -1 if there is no such export. */
static int import_number(const char *name, const gdrclient_options *options) {
    gdrclient_buffer *buffer = NULL;
    int number = -1;
    if (gdrclient_import(client, name, GDRCLIENT_HOST, options, &buffer, NULL) == 0)
        gdrclient_buffer_read(buffer, 0, &number, sizeof number, NULL);
    gdrclient_release(buffer);
    return number;
}

/* The other threads take and free slots of the same table meanwhile. */
static bool is_read_until_released(const char *name) {
    gdrclient_buffer *buffer = NULL;
    if (gdrclient_import(client, name, GDRCLIENT_HOST, NULL, &buffer, NULL) < 0)
        return false;
    uint64_t generation = gdrclient_buffer_generation(buffer);
    int while_held = gdrclient_wait_for_no_readers(client, name, generation, NULL, NULL);
    gdrclient_release(buffer);
    return while_held == -ETIMEDOUT &&
           gdrclient_wait_for_no_readers(client, name, generation, NULL, NULL) == 0;
}

static void *churn(void *mistakes) {
    char name[32];
    snprintf(name, sizeof name, "%p", mistakes);
    for (int round = 0; round < 200; round++)
        *(int *)mistakes += !publish_number(name, round) || import_number(name, NULL) != round ||
                            !is_read_until_released(name);
    return NULL;
}

static void *wait_for_last(void *number) {
    *(int *)number = import_number("last", patient);
    return NULL;
}

static void threads_share_a_client_while_one_waits(void **state) {
    (void)state;
    pthread_t waiter;
    pthread_t threads[THREAD_COUNT];
    int mistakes[THREAD_COUNT] = {0};
    int last = 0;
    assert_int_equal(pthread_create(&waiter, NULL, wait_for_last, &last), 0);
    for (int i = 0; i < THREAD_COUNT; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, churn, &mistakes[i]), 0);
    for (int i = 0; i < THREAD_COUNT; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(mistakes[i], 0);
    }
    assert_true(publish_number("last", 42));
    pthread_join(waiter, NULL);
    assert_int_equal(last, 42);
}

static void a_childs_export_is_the_childs(void **state) {
    (void)state;
    assert_true(publish_number("parent", 1));
    pid_t child = fork();
    if (child == 0)
        _exit(publish_number("child", 2) && import_number("parent", NULL) == 1 ? 0 : 1);
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
    for (int tries = 0; tries < 3000 && import_number("child", NULL) == 2; tries++)
        usleep(10000);
    assert_int_equal(import_number("child", NULL), -1);
    assert_int_equal(import_number("parent", NULL), 1);
}

static void ignore(int number) {
    (void)number;
}

static void a_signal_ends_a_wait(void **state) {
    (void)state;
    struct sigaction action = {.sa_handler = ignore, .sa_flags = SA_RESTART};
    struct itimerval often = {{0, 20000}, {0, 20000}};
    sigaction(SIGALRM, &action, NULL);
    setitimer(ITIMER_REAL, &often, NULL);
    gdrclient_buffer *buffer = NULL;
    gdrclient_error *error = NULL;
    assert_int_equal(gdrclient_import(client, "later", GDRCLIENT_HOST, patient, &buffer, &error),
                     -EINTR);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    assert_string_equal(gdrclient_error_code(error), "interrupted");
    gdrclient_error_free(error);
    /* The abandoned wait's reply must not be taken for the next call's. */
    assert_true(publish_number("later", 3));
    assert_int_equal(import_number("absent", NULL), -1);
}

static bool cancel_third_time(void *count) {
    return ++*(int *)count == 3;
}

static void with_a_cancel_check_a_signal_alone_ends_no_wait(void **state) {
    (void)state;
    int count = 0;
    gdrclient_buffer *buffer = NULL;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, NULL);
    gdrclient_options_set_cancel_check(patient, cancel_third_time, &count);
    int r = gdrclient_import(client, "never", GDRCLIENT_HOST, patient, &buffer, NULL);
    gdrclient_options_set_cancel_check(patient, NULL, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    assert_int_equal(r, -EINTR);
    assert_int_equal(count, 3);
}

static void signals_end_no_other_call(void **state) {
    (void)state;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    int mistakes = 0;
    churn(&mistakes);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    assert_int_equal(mistakes, 0);
}

static void careless_arguments_are_errors(void **state) {
    (void)state;
    gdrclient_buffer *buffer = NULL;
    assert_int_equal(gdrclient_open(NULL, NULL, NULL), -EINVAL);
    assert_int_equal(gdrclient_alloc(NULL, GDRCLIENT_HOST, 1, NULL, &buffer, NULL), -EINVAL);
    assert_int_equal(gdrclient_alloc(client, -7, 1, NULL, &buffer, NULL), -EINVAL);
    assert_int_equal(gdrclient_alloc(client, GDRCLIENT_HOST, SIZE_MAX, NULL, &buffer, NULL),
                     -EINVAL);
    assert_int_equal(gdrclient_alloc(client, GDRCLIENT_HOST, 1UL << 47, NULL, &buffer, NULL),
                     -ENOMEM);
    assert_int_equal(gdrclient_import(client, NULL, 0, NULL, &buffer, NULL), -EINVAL);
    assert_int_equal(gdrclient_publish(client, NULL, "x", NULL, NULL), -EINVAL);
    assert_int_equal(gdrclient_withdraw(client, "a\nb", NULL, NULL), -EINVAL);
    assert_int_equal(gdrclient_options_set_timeout(patient, -2), -EINVAL);
    assert_null(buffer);
    assert_null(gdrclient_exports_name(NULL, 0));
    assert_int_equal(gdrclient_exports_readers(NULL, 0), 0);
    assert_int_equal(gdrclient_wait_for_no_readers(NULL, "x", 1, NULL, NULL), -EINVAL);
    assert_int_equal(gdrclient_wait_for_no_readers(client, NULL, 1, NULL, NULL), -EINVAL);
    assert_int_equal(gdrclient_wait_for_no_readers(client, "x", UINT64_MAX, NULL, NULL), -EINVAL);
}

int main(void) {
    if (gdrclient_open(NULL, &client, NULL) < 0 || gdrclient_options_new(&patient) < 0)
        return 2;
    gdrclient_options_set_timeout(patient, GDRCLIENT_WAIT_FOREVER);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_share_a_client_while_one_waits),
        cmocka_unit_test(a_childs_export_is_the_childs),
        cmocka_unit_test(a_signal_ends_a_wait),
        cmocka_unit_test(with_a_cancel_check_a_signal_alone_ends_no_wait),
        cmocka_unit_test(signals_end_no_other_call),
        cmocka_unit_test(careless_arguments_are_errors),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    gdrclient_options_free(patient);
    gdrclient_close(client);
    return failures;
}
