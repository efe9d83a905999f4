/* Preloaded, it makes the folder NO_LOCKS_IN behave like Lustre mounted with noflock, and without hard links too. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int inside(int descriptor) {
    char name[64], path[4096] = "";
    const char *folder = getenv("NO_LOCKS_IN");
    snprintf(name, sizeof name, "/proc/self/fd/%d", descriptor);
    return readlink(name, path, sizeof path - 1) > 0 && !strncmp(path, folder, strlen(folder));
}

static int refuse(int cause) {
    errno = cause;
    return -1;
}

int link(const char *from, const char *to) { return refuse(EPERM); }
int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags) { return refuse(EPERM); }

int flock(int descriptor, int operation) {
    int (*real)(int, int) = dlsym(RTLD_NEXT, "flock");
    return inside(descriptor) ? refuse(ENOSYS) : real(descriptor, operation);
}

#define CONTROL(name)                                                                                   \
    int name(int descriptor, int command, ...) {                                                        \
        int (*real)(int, int, void *) = dlsym(RTLD_NEXT, #name);                                        \
        va_list rest;                                                                                   \
        va_start(rest, command);                                                                        \
        void *argument = va_arg(rest, void *);                                                          \
        va_end(rest);                                                                                   \
        int locks = command == F_SETLK || command == F_SETLKW || command == F_OFD_SETLK;                \
        return locks && inside(descriptor) ? refuse(ENOSYS) : real(descriptor, command, argument);      \
    }
CONTROL(fcntl)
CONTROL(fcntl64)
