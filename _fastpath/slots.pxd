# Allocates probes from slabs. Scattered probes would cost each sample a TLB miss. A slab is never
# freed while the sampler lives, so a sweep needs only each probe's own lock.
# Only Python, with the GIL, takes and frees slots.

from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, UINT64_MAX, uint64_t
from libc.stdlib cimport free
from libc.string cimport memset
from posix.stdlib cimport posix_memalign

from parse cimport ABSENT, quota_t
from state cimport CACHE_LINE, KEPT_FILES, SLAB_SLOTS, memory_t, probe_t, sampler_t, slab_t, slot_t
from system cimport __builtin_ctzll, pthread_mutex_init, pthread_mutex_lock, pthread_mutex_unlock
from table cimport MAX_FIGURES


cdef inline probe_t *take_slot(sampler_t *sampler) except NULL:
    """Takes the first free slot, so that later slabs stay empty. Its probe is marked gone."""
    cdef slab_t **link = &sampler.slabs
    cdef int slot
    while link[0] != NULL and link[0].taken == UINT64_MAX:
        link = &link[0].next
    cdef slab_t *slab = link[0] if link[0] != NULL else new_slab()
    slot = __builtin_ctzll(~slab.taken)
    pthread_mutex_lock(&sampler.lock)
    link[0] = slab
    slab.taken |= <uint64_t>1 << slot
    pthread_mutex_unlock(&sampler.lock)
    return &slab.slots[slot].probe


cdef inline slab_t *new_slab() except NULL:
    cdef slab_t *slab
    cdef int slot
    if posix_memalign(<void **>&slab, CACHE_LINE, sizeof(slab_t)) != 0:
        raise MemoryError
    slab.next, slab.taken = NULL, 0
    for slot in range(SLAB_SLOTS):
        pthread_mutex_init(&slab.slots[slot].probe.lock, NULL)
        slab.slots[slot].probe.slab = slab
        wipe(&slab.slots[slot].probe)
    return slab


cdef inline void wipe(probe_t *probe) noexcept:
    cdef char *first = <char *>&probe.fd
    cdef int index
    memset(first, 0, <char *>&probe.slab - first)
    probe.fd, probe.gone = -1, True
    probe.least_usage, probe.most_usage = -INFINITY, INFINITY
    probe.memory_due = INT64_MAX
    probe.memory = memory_t(lowest=ABSENT, kernel_peak=ABSENT, most=ABSENT, most_resident=ABSENT)
    for index in range(KEPT_FILES):
        probe.kept[index] = -1
    probe.quota = quota_t(quota=ABSENT, period=ABSENT)
    probe.figures.usage_cpus = probe.figures.peak_cpus = -1
    for index in range(MAX_FIGURES):
        probe.figures.values[index] = ABSENT


cdef inline void free_slot(sampler_t *sampler, probe_t *probe) noexcept:
    pthread_mutex_lock(&sampler.lock)
    pthread_mutex_lock(&probe.lock)
    probe.slab.taken &= ~(<uint64_t>1 << (<slot_t *>probe - &probe.slab.slots[0]))
    free(probe.path)
    free(probe.own_cpus)
    free(probe.effective_cpus)
    free(probe.trace)
    free(probe.disks.each)
    wipe(probe)
    pthread_mutex_unlock(&probe.lock)
    pthread_mutex_unlock(&sampler.lock)


cdef inline void free_slabs(sampler_t *sampler) noexcept:
    cdef slab_t *slab
    while sampler.slabs != NULL:
        slab, sampler.slabs = sampler.slabs, sampler.slabs.next
        free(slab)


cdef inline slab_t *next_slab(sampler_t *sampler, slab_t *slab, uint64_t *taken) noexcept nogil:
    """The first after `slab` that holds a probe, or the first of all after NULL."""
    pthread_mutex_lock(&sampler.lock)
    slab = sampler.slabs if slab == NULL else slab.next
    while slab != NULL and not slab.taken:
        slab = slab.next
    taken[0] = slab.taken if slab != NULL else 0
    pthread_mutex_unlock(&sampler.lock)
    return slab
