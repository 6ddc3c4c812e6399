# The parts of the C library that Cython does not declare, and small helpers around them.

from libc.stdint cimport int64_t, uint32_t, uint64_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec
from posix.unistd cimport close, read

cdef extern from "<fcntl.h>" nogil:
    enum:
        O_RDONLY, O_CLOEXEC, O_DIRECTORY, O_NOFOLLOW, O_NONBLOCK, O_PATH, AT_FDCWD
    int openat(int directory, const char *path, int flags)

cdef extern from "<poll.h>" nogil:
    enum:
        POLLIN
    struct pollfd:
        int fd
        short events
        short revents
    int ppoll(pollfd *fds, unsigned long count, const timespec *timeout, const void *mask)

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef unsigned long pthread_t
    int pthread_mutex_init(pthread_mutex_t *mutex, const void *attributes)
    int pthread_mutex_lock(pthread_mutex_t *mutex)
    int pthread_mutex_unlock(pthread_mutex_t *mutex)
    int pthread_create(pthread_t *thread, const void *attributes,
                       void *(*start)(void *) noexcept nogil, void *argument)
    int pthread_join(pthread_t thread, void **result)
    int pthread_setname_np(pthread_t thread, const char *name)

cdef extern from "<sys/inotify.h>" nogil:
    enum:
        IN_CLOEXEC, IN_NONBLOCK, IN_MODIFY, IN_Q_OVERFLOW
        IN_CREATE, IN_DELETE, IN_MOVED_FROM, IN_MOVED_TO, IN_ISDIR, IN_ONLYDIR
    struct inotify_event:
        int wd
        uint32_t mask
        uint32_t len
        char *name
    int inotify_init1(int flags)
    int inotify_add_watch(int fd, const char *path, uint32_t mask)
    int inotify_rm_watch(int fd, int wd)

cdef extern from "<sys/syscall.h>" nogil:
    enum:
        SYS_pread64
    long syscall(long number, ...)

cdef extern from * nogil:
    """
    #define STATIC_ASSERT(condition) do { _Static_assert(condition, #condition); } while (0)
    """
    void STATIC_ASSERT(bint condition)
    int __builtin_ctzll(uint64_t bits)
    void __builtin_prefetch(const void *address, int for_writing)

cdef enum:
    MILLISECOND = 1000000
    SECOND = 1000000000


cdef inline int64_t clock_ns(int clock) noexcept nogil:
    cdef timespec now
    clock_gettime(clock, &now)
    return <int64_t>now.tv_sec * SECOND + now.tv_nsec


cdef inline int64_t monotonic_ns() noexcept nogil:
    return clock_ns(CLOCK_MONOTONIC)


cdef inline Py_ssize_t reread(int fd, char *text, size_t size) noexcept nogil:
    """Reads a kept-open file from its start. The raw system call is cheaper than pread()."""
    return syscall(SYS_pread64, <long>fd, text, size, 0L, 0L, 0L)


cdef inline Py_ssize_t read_file(int directory, const char *name, char *text,
                                 size_t size) noexcept nogil:
    """Returns the length of the terminated text, or -1."""
    cdef int fd = openat(directory, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK)
    if fd < 0:
        return -1
    cdef Py_ssize_t length = read(fd, text, size - 1)
    if length >= 0:
        text[length] = 0
    close(fd)
    return length
