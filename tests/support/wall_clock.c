/* Preloaded into a process, this adds an offset to its wall clock and leaves other clocks alone.
 *
 * The offset is a 64-bit count of seconds in the file that WALL_CLOCK_OFFSET names. The file is
 * mapped, so a step shows at once in every process that shares it. See wall_clock.py.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

/* The variable is looked for until it is found, since a fork gets it only after it has started. */
static int64_t offset(void) {
    static const volatile int64_t *mapped;
    if (!mapped) {
        const char *path = getenv("WALL_CLOCK_OFFSET");
        if (!path) return 0;
        int file = open(path, O_RDONLY);
        void *memory = mmap(NULL, sizeof *mapped, PROT_READ, MAP_SHARED, file, 0);
        if (memory == MAP_FAILED) abort();
        close(file);
        mapped = memory;
    }
    return *mapped;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    static int (*real)(clockid_t, struct timespec *);
    if (!real) real = dlsym(RTLD_NEXT, "clock_gettime");
    int failed = real(clock, now);
    if (!failed && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE))
        now->tv_sec += offset();
    return failed;
}

int gettimeofday(struct timeval *now, void *zone) {
    struct timespec exact;
    clock_gettime(CLOCK_REALTIME, &exact);
    TIMESPEC_TO_TIMEVAL(now, &exact);
    return 0;
}

time_t time(time_t *now) {
    struct timespec exact;
    clock_gettime(CLOCK_REALTIME, &exact);
    return now ? *now = exact.tv_sec : exact.tv_sec;
}

/* gRPC waits on futexes until a time on the wall clock, which the kernel must get unstepped. */
long syscall(long number, ...) {
    static long (*real)(long, ...);
    if (!real) real = dlsym(RTLD_NEXT, "syscall");
    long args[6];
    va_list given;
    va_start(given, number);
    for (int i = 0; i < 6; i++) args[i] = va_arg(given, long);
    va_end(given);
    struct timespec deadline;
    if (number == SYS_futex && args[1] & FUTEX_CLOCK_REALTIME && args[3]) {
        deadline = *(struct timespec *)args[3];
        deadline.tv_sec -= offset();
        args[3] = (long)&deadline;
    }
    return real(number, args[0], args[1], args[2], args[3], args[4], args[5]);
}
