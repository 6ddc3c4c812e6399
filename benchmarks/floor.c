/* The least that sampling can cost: paced preads of kept-open files, and nothing else.
 * usage: floor HZ < paths. SIGUSR1 prints the number of reads so far. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MAX_FILES 16384

static volatile sig_atomic_t asked;

static void ask(int signal) { asked = signal; }

int main(int argc, char **argv) {
    static int files[MAX_FILES];
    char text[4096];
    int count = 0;
    long reads = 0;
    struct timespec deadline;

    if (argc != 2) return 2;
    long period = 1e9 / atof(argv[1]);
    signal(SIGUSR1, ask);
    while (count < MAX_FILES && fgets(text, sizeof text, stdin)) {
        text[strcspn(text, "\n")] = 0;
        if ((files[count++] = open(text, O_RDONLY)) < 0) return perror(text), 1;
    }
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    for (;;) {
        for (int i = 0; i < count; i++) reads += pread(files[i], text, sizeof text, 0) > 0;
        deadline.tv_nsec += period;
        deadline.tv_sec += deadline.tv_nsec / 1000000000;
        deadline.tv_nsec %= 1000000000;
        do {
            if (asked) asked = 0, printf("%ld\n", reads), fflush(stdout);
        } while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, NULL));
    }
}
