/* A job that has run, and changed its memory, between any two samples. It leaves the CPU to the
 * hundreds of others most of the time. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SIZE (4 * 4096)

int main(void) {
    char *memory = mmap(0, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int round = 0;; round++) {
        if (round % 16 == 0) memset(memory, 1, SIZE);
        if (round % 16 == 8) madvise(memory, SIZE, MADV_DONTNEED);
        usleep(90000);
    }
}
