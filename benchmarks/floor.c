/* The least that sampling can cost: paced preads of kept-open files, and nothing else.
 * usage: floor HZ < lines. A line is "N PATH", for a file that is read in every Nth sweep.
 * SIGUSR1 prints the number of samples so far, which are the reads of files whose N is 1. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define MAX_FILES 16384

static volatile sig_atomic_t asked;

static void ask(int signal) { asked = signal; }

int main(int argc, char **argv) {
    static int files[MAX_FILES], rare_files[MAX_FILES], every[MAX_FILES];
    char text[4096];
    int count = 0, rare_count = 0, n;
    long reads = 0, sweeps = 0;
    struct timespec deadline;

    if (argc != 2) return 2;
    long period = 1e9 / atof(argv[1]);
    signal(SIGUSR1, ask);
    while (count < MAX_FILES && rare_count < MAX_FILES && scanf("%d %4095[^\n]", &n, text) == 2) {
        int file = open(text, O_RDONLY);
        if (file < 0) return perror(text), 1;
        if (n == 1) files[count++] = file;
        else rare_files[rare_count] = file, every[rare_count++] = n;
    }
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    for (;;) {
        for (int i = 0; i < count; i++) reads += pread(files[i], text, sizeof text, 0) > 0;
        sweeps++;
        for (int i = 0; i < rare_count; i++)
            if (sweeps % every[i] == 0) pread(rare_files[i], text, sizeof text, 0);
        deadline.tv_nsec += period;
        deadline.tv_sec += deadline.tv_nsec / 1000000000;
        deadline.tv_nsec %= 1000000000;
        do {
            if (asked) asked = 0, printf("%ld\n", reads), fflush(stdout);
        } while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, NULL));
    }
}
