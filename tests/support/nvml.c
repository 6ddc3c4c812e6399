/* A stand-in for libnvidia-ml.so.1, for the real pynvml to load.
 *
 * The file $NVML_STATE has a line for each device, in NVML's order, which tests/support/devices.py
 * writes. It is read again when it has been replaced. In it, -1 is "not supported". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { OK, NOT_SUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, NO_DRIVER = 9, LOST = 15, HANGS = -1 };
typedef unsigned long long u64;

typedef struct { unsigned pid; long long memory; int work; } process;
typedef struct {
    char uuid[96];
    int minor, parent, is_split, fault, busy, has_buffer, process_count;
    long long memory, millijoules, milliwatts;
    process processes[64];
} device;

static device devices[64];
static int count;

static u64 now(void) {
    struct timespec t;
    clock_gettime(CLOCK_REALTIME, &t);
    return t.tv_sec * 1000000ULL + t.tv_nsec / 1000;
}

static void load(void) {
    static struct stat loaded;
    struct stat status;
    const char *path = getenv("NVML_STATE");
    if (stat(path, &status) || (status.st_ino == loaded.st_ino &&
                                !memcmp(&status.st_mtim, &loaded.st_mtim, sizeof status.st_mtim)))
        return;
    FILE *file = fopen(path, "r");
    fstat(fileno(file), &loaded);
    for (count = 0;; count++) {
        device *d = &devices[count];
        if (fscanf(file, "%95s %d %d %d %d %d %d %lld %lld %lld %d", d->uuid, &d->minor, &d->parent,
                   &d->is_split, &d->fault, &d->busy, &d->has_buffer, &d->memory, &d->millijoules,
                   &d->milliwatts, &d->process_count) != 11)
            break;
        for (process *p = d->processes; p < d->processes + d->process_count; p++)
            if (fscanf(file, "%u %lld %d", &p->pid, &p->memory, &p->work) != 3) abort();
    }
    fclose(file);
}

#define CHECK(d, is_supported) \
    while ((d)->fault == HANGS) pause(); \
    if ((d)->fault) return (d)->fault; \
    if (!(is_supported)) return NOT_SUPPORTED

int nvmlInitWithFlags(unsigned flags) { load(); return count ? OK : NO_DRIVER; }
const char *nvmlErrorString(int error) { return "an error of the stand-in"; }

int nvmlDeviceGetCount_v2(unsigned *n) {
    for (*n = 0; *n < count && devices[*n].parent < 0; ++*n) {}
    return OK;
}
int nvmlDeviceGetHandleByIndex_v2(unsigned index, device **d) { *d = &devices[index]; CHECK(*d, 1); return OK; }
int nvmlDeviceGetUUID(device *d, char *text, unsigned size) { CHECK(d, 1); strcpy(text, d->uuid); return OK; }
int nvmlDeviceGetName(device *d, char *text, unsigned size) { CHECK(d, 1); strcpy(text, "Stand-in"); return OK; }
int nvmlDeviceGetMinorNumber(device *d, unsigned *minor) { CHECK(d, 1); *minor = d->minor; return OK; }
int nvmlDeviceGetPowerUsage(device *d, unsigned *mw) { CHECK(d, d->milliwatts >= 0); *mw = d->milliwatts; return OK; }

/* The first call of each GPU's poll. */
int nvmlDeviceGetTotalEnergyConsumption(device *d, u64 *mj) {
    if (d == devices) load();
    CHECK(d, d->millijoules >= 0);
    *mj = d->millijoules;
    return OK;
}

int nvmlDeviceGetMigMode(device *d, unsigned *mode, unsigned *pending) {
    CHECK(d, d->is_split);
    *mode = *pending = 1;
    return OK;
}
int nvmlDeviceGetMaxMigDeviceCount(device *d, unsigned *n) { *n = 7; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(device *d, unsigned index, device **instance) {
    for (*instance = devices; *instance < devices + count; ++*instance)
        if ((*instance)->parent == d - devices && !index--) return OK;
    return NOT_FOUND;
}

typedef struct { unsigned version; u64 total, reserved, free, used; } memory_v2;
int nvmlDeviceGetMemoryInfo_v2(device *d, memory_v2 *memory) { CHECK(d, 1); memory->used = d->memory; return OK; }

int nvmlDeviceGetUtilizationRates(device *d, unsigned *rates) {
    CHECK(d, d->busy >= 0);
    rates[0] = d->has_buffer ? 0 : d->busy; /* with a buffer, the last second happens to be idle */
    return OK;
}

/* Ten seconds' worth, at six a second. */
typedef struct { u64 at; union { unsigned percent; double widest; }; } sample;
int nvmlDeviceGetSamples(device *d, int kind, u64 since, int *type, unsigned *n, sample *samples) {
    CHECK(d, d->busy >= 0 && d->has_buffer);
    *type = 1, *n = 60;
    for (unsigned i = 0; samples && i < *n; i++) samples[i] = (sample){now(), {.percent = d->busy}};
    return OK;
}

typedef struct { unsigned pid; u64 memory; unsigned gpu_instance, compute_instance; } process_info;
int nvmlDeviceGetComputeRunningProcesses_v3(device *d, unsigned *n, process_info *infos) {
    CHECK(d, 1);
    int fits = *n >= d->process_count;
    *n = d->process_count;
    for (unsigned i = 0; fits && i < *n; i++)
        infos[i] = (process_info){d->processes[i].pid, d->processes[i].memory};
    return fits ? OK : TOO_SMALL;
}
int nvmlDeviceGetGraphicsRunningProcesses_v3(device *d, unsigned *n, void *infos) { *n = 0; return OK; }

typedef struct { unsigned pid; u64 at; unsigned sm, memory, encoder, decoder; } process_sample;
int nvmlDeviceGetProcessUtilization(device *d, process_sample *samples, unsigned *n, u64 since) {
    CHECK(d, d->busy >= 0);
    *n = 0;
    for (process *p = d->processes; p < d->processes + d->process_count; p++) {
        if (p->work > 0 && samples) samples[*n] = (process_sample){p->pid, now(), p->work};
        *n += p->work > 0;
    }
    return !*n ? NOT_FOUND : samples ? OK : TOO_SMALL;
}
