/* Starts background threads that leave all signals to the main thread. */
#pragma once

#include <pthread.h>

/* Works like pthread_create(), but blocks every signal in the new thread and returns 0 or a
 * negative errno. */
int thread_start(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                 void *argument);
