/* A bulk-synchronous job: one thread on each CPU does a fixed amount of work, then waits for the
 * rest. A delay to any thread delays all. usage: barrier STEPS. Prints the seconds taken. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define WORK_PER_STEP 50000

static atomic_long arrived;
static long steps, threads;

static void *work(void *cpu) {
    cpu_set_t own;
    CPU_ZERO(&own);
    CPU_SET((long)cpu, &own);
    sched_setaffinity(0, sizeof own, &own);
    for (long step = 1; step <= steps; step++) {
        unsigned long value = step;
        for (int i = 0; i < WORK_PER_STEP; i++) {
            value = value * 6364136223846793005UL + 1;
            __asm__ volatile("" : "+r"(value));
        }
        atomic_fetch_add(&arrived, 1);
        while (atomic_load(&arrived) < step * threads) {}
    }
    return NULL;
}

int main(int argc, char **argv) {
    static pthread_t workers[CPU_SETSIZE];
    struct timespec began, ended;
    cpu_set_t allowed;

    if (argc != 2) return 2;
    steps = atol(argv[1]);
    sched_getaffinity(0, sizeof allowed, &allowed);
    threads = CPU_COUNT(&allowed);
    clock_gettime(CLOCK_MONOTONIC, &began);
    for (long cpu = 0, started = 0; started < threads; cpu++)
        if (CPU_ISSET(cpu, &allowed)) pthread_create(&workers[started++], NULL, work, (void *)cpu);
    for (long i = 0; i < threads; i++) pthread_join(workers[i], NULL);
    clock_gettime(CLOCK_MONOTONIC, &ended);
    printf("%.6f\n", ended.tv_sec - began.tv_sec + (ended.tv_nsec - began.tv_nsec) / 1e9);
}
