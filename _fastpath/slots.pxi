# Where probes live. They lie side by side, for scattered ones cost each sample a TLB miss, and
# their memory outlives them, so a sweep needs no lock but each probe's own.
# Only Python, with the GIL, takes and frees slots.


cdef probe_t *take_slot(sampler_t *sampler) except NULL:
    """The first free one, so that the shelves of a past peak stay empty. It is marked gone."""
    cdef shelf_t **link = &sampler.shelves
    cdef int slot
    while link[0] != NULL and link[0].taken == UINT64_MAX:
        link = &link[0].next
    cdef shelf_t *shelf = link[0] if link[0] != NULL else new_shelf()
    slot = __builtin_ctzll(~shelf.taken)
    pthread_mutex_lock(&sampler.lock)
    link[0] = shelf
    shelf.taken |= <uint64_t>1 << slot
    pthread_mutex_unlock(&sampler.lock)
    return &shelf.slots[slot].probe


cdef shelf_t *new_shelf() except NULL:
    cdef shelf_t *shelf
    cdef int slot
    if posix_memalign(<void **>&shelf, CACHE_LINE, sizeof(shelf_t)) != 0:
        raise MemoryError
    shelf.next, shelf.taken = NULL, 0
    for slot in range(SHELF_SLOTS):
        pthread_mutex_init(&shelf.slots[slot].probe.lock, NULL)
        shelf.slots[slot].probe.shelf = shelf
        wipe(&shelf.slots[slot].probe)
    return shelf


cdef void wipe(probe_t *probe) noexcept:
    cdef char *first = <char *>&probe.fd
    memset(first, 0, <char *>&probe.shelf - first)
    probe.fd, probe.gone = -1, True
    probe.quota_period = [ABSENT, ABSENT]
    probe.figures = figures_t(
        0, [ABSENT, ABSENT, ABSENT, ABSENT], -1, -1, False, ABSENT, ABSENT, ABSENT, ABSENT,
        ABSENT, ABSENT, [ABSENT, ABSENT, ABSENT, ABSENT])


cdef void free_slot(sampler_t *sampler, probe_t *probe) noexcept:
    pthread_mutex_lock(&sampler.lock)
    pthread_mutex_lock(&probe.lock)
    probe.shelf.taken &= ~(<uint64_t>1 << (<slot_t *>probe - &probe.shelf.slots[0]))
    free(probe.path)
    free(probe.own_cpus)
    free(probe.effective_cpus)
    free(probe.trace)
    wipe(probe)
    pthread_mutex_unlock(&probe.lock)
    pthread_mutex_unlock(&sampler.lock)


cdef void free_shelves(sampler_t *sampler) noexcept:
    cdef shelf_t *shelf
    while sampler.shelves != NULL:
        shelf, sampler.shelves = sampler.shelves, sampler.shelves.next
        free(shelf)


cdef inline shelf_t *next_shelf(sampler_t *sampler, shelf_t *shelf, uint64_t *taken) noexcept nogil:
    """The first after `shelf` that holds a probe, or the first of all after NULL."""
    pthread_mutex_lock(&sampler.lock)
    shelf = sampler.shelves if shelf == NULL else shelf.next
    while shelf != NULL and not shelf.taken:
        shelf = shelf.next
    taken[0] = shelf.taken if shelf != NULL else 0
    pthread_mutex_unlock(&sampler.lock)
    return shelf
