/* A bulk-synchronous job: one thread on each CPU does a fixed amount of work, then waits for the
 * rest. A delay to any thread delays all.
 * usage: barrier STEPS. Prints the nanoseconds that its threads waited for a CPU, then each step's. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define WORK_PER_STEP 50000
#define WARM_UP 500 /* steps, in which the threads find their CPUs */

static atomic_long arrived, waited;
static long steps, threads, first_cpu = -1, *ended_at;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static long run_queue_wait(void) {
    long nanoseconds;
    FILE *file = fopen("/proc/thread-self/schedstat", "r");
    if (!file || fscanf(file, "%*d %ld", &nanoseconds) != 1) perror("schedstat"), exit(1);
    fclose(file);
    return nanoseconds;
}

static void *work(void *cpu) {
    cpu_set_t own;
    CPU_ZERO(&own);
    CPU_SET((long)cpu, &own);
    sched_setaffinity(0, sizeof own, &own);
    for (long step = 1; step <= WARM_UP + steps; step++) {
        unsigned long value = step;
        for (int i = 0; i < WORK_PER_STEP; i++) {
            value = value * 6364136223846793005UL + 1;
            __asm__ volatile("" : "+r"(value));
        }
        if (step == WARM_UP) waited -= run_queue_wait();
        arrived++;
        while (arrived < step * threads) {}
        if ((long)cpu == first_cpu) ended_at[step] = now();
    }
    waited += run_queue_wait();
    return NULL;
}

int main(int argc, char **argv) {
    static pthread_t workers[CPU_SETSIZE];
    cpu_set_t allowed;

    if (argc != 2) return 2;
    steps = atol(argv[1]);
    ended_at = calloc(WARM_UP + steps + 1, sizeof *ended_at);
    sched_getaffinity(0, sizeof allowed, &allowed);
    threads = CPU_COUNT(&allowed);
    for (long cpu = 0, started = 0; started < threads; cpu++) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        if (first_cpu < 0) first_cpu = cpu;
        pthread_create(&workers[started++], NULL, work, (void *)cpu);
    }
    for (long i = 0; i < threads; i++) pthread_join(workers[i], NULL);
    printf("%ld\n", (long)waited);
    for (long step = WARM_UP + 1; step <= WARM_UP + steps; step++)
        printf("%ld\n", ended_at[step] - ended_at[step - 1]);
}
