// Numbers the calls by which a process changes the files under a folder, and spoils one of them.
//
// FAULT_FOLDER  the folder, as an absolute path without links
// FAULT_TRACE   a file that gets a line for each call: its kind, its path and its new path, between tabs
// FAULT_AT      the number of the call to spoil, from 1
// FAULT_AMONG   a shell pattern; only the calls whose lines match it are numbered
// FAULT         kill   die before it
//               tear   die after half of its bytes
//               pause  stop before it, until SIGCONT
//               error  fail it with EIO
//               full   fail it, and every later call that needs space, with ENOSPC
//
// A call of the kind `begin` starts a write transaction in SQLite. It changes no file, and never fails.
//
// Three kinds of line have no number: `answer`, for a write to standard output or error, `busy`,
// for a lock that another process holds, and `wait`, for such a lock that the process sleeps on.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

enum verdict { PASS, FAIL, TEAR };

static const char *folder, *fault, *among;
static long fault_at, calls;
static int trace = -1;
static pthread_mutex_t numbering = PTHREAD_MUTEX_INITIALIZER;

__attribute__((constructor)) static void configure(void) {
    folder = getenv("FAULT_FOLDER");
    fault = getenv("FAULT");
    among = getenv("FAULT_AMONG");
    fault_at = atol(getenv("FAULT_AT"));
    trace = open(getenv("FAULT_TRACE"), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
}

static void note(const char *kind, const char *path, const char *target) {
    char line[2 * PATH_MAX + 32];
    int saved = errno;
    syscall(SYS_write, trace, line, snprintf(line, sizeof line, "%s\t%s\t%s\n", kind, path, target));
    errno = saved;
}

// The path of `name` in the open folder `fd`, or of `fd` itself if there is no name.
static const char *resolve(int fd, const char *name, char path[PATH_MAX]) {
    if (name && name[0] == '/') return name;
    char link[32] = "/proc/self/cwd";
    if (fd != AT_FDCWD) snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    if (length < 0) return "";
    path[length] = 0;
    if (name) snprintf(path + length, PATH_MAX - length, "/%s", name);
    return path;
}

static bool is(const char *name) { return strcmp(fault, name) == 0; }

static bool is_numbered(const char *kind, const char *path, const char *target) {
    char line[2 * PATH_MAX + 32];
    snprintf(line, sizeof line, "%s\t%s\t%s", kind, path, target);
    return fnmatch(among, line, 0) == 0;
}

static enum verdict judge(const char *kind, int fd, const char *name, const char *target) {
    char buffer[PATH_MAX];
    const char *path = resolve(fd, name, buffer);
    if (!folder || strncmp(path, folder, strlen(folder)) != 0) return PASS;
    if (!is_numbered(kind, path, target)) return note(kind, path, target), PASS;

    pthread_mutex_lock(&numbering);
    long number = ++calls;
    note(kind, path, target);
    // Threads may reorder the calls, so that the one to tear is no write this time.
    if (number == fault_at && (is("kill") || (is("tear") && strcmp(kind, "write") != 0))) raise(SIGKILL);
    if (number == fault_at && is("pause")) raise(SIGSTOP);
    pthread_mutex_unlock(&numbering);

    if (number == fault_at && is("tear")) return TEAR;
    if (number == fault_at && is("error")) return errno = EIO, FAIL;
    if (number >= fault_at && is("full") && strcmp(kind, "remove") != 0) return errno = ENOSPC, FAIL;
    return PASS;
}

static enum verdict judge_write(int fd) {
    if (fd != STDOUT_FILENO && fd != STDERR_FILENO) return judge("write", fd, NULL, "");
    note("answer", "", "");
    return PASS;
}

#define WRITE(name, parameters, whole, half)            \
    ssize_t name parameters {                           \
        enum verdict verdict = judge_write(fd);         \
        if (verdict == TEAR) (void)!half, raise(SIGKILL); \
        return verdict == PASS ? REAL(name) whole : -1; \
    }

WRITE(write, (int fd, const void *bytes, size_t size), (fd, bytes, size), REAL(write)(fd, bytes, size / 2))
WRITE(writev, (int fd, const struct iovec *parts, int count), (fd, parts, count), REAL(writev)(fd, parts, count / 2))
WRITE(pwrite, (int fd, const void *bytes, size_t size, off_t at), (fd, bytes, size, at),
      REAL(pwrite)(fd, bytes, size / 2, at))
WRITE(pwrite64, (int fd, const void *bytes, size_t size, off64_t at), (fd, bytes, size, at),
      REAL(pwrite64)(fd, bytes, size / 2, at))

#define CHANGE(name, parameters, arguments, ...) \
    int name parameters { return judge(__VA_ARGS__) == PASS ? REAL(name) arguments : -1; }

CHANGE(fsync, (int fd), (fd), "sync", fd, NULL, "")
CHANGE(fdatasync, (int fd), (fd), "sync", fd, NULL, "")
CHANGE(mkdir, (const char *path, mode_t mode), (path, mode), "mkdir", AT_FDCWD, path, "")
CHANGE(rename, (const char *from, const char *to), (from, to), "rename", AT_FDCWD, from, to)
CHANGE(link, (const char *from, const char *to), (from, to), "link", AT_FDCWD, from, to)
CHANGE(linkat, (int fd, const char *from, int to_fd, const char *to, int flags), (fd, from, to_fd, to, flags),
       "link", fd, from, to)
CHANGE(unlink, (const char *path), (path), "remove", AT_FDCWD, path, "")
CHANGE(unlinkat, (int fd, const char *path, int flags), (fd, path, flags), "remove", fd, path, "")

int flock(int fd, int operation) {
    int result = REAL(flock)(fd, operation | LOCK_NB);
    if (result == 0 || errno != EWOULDBLOCK) return result;
    note(operation & LOCK_NB ? "busy" : "wait", "", "");
    return operation & LOCK_NB ? result : REAL(flock)(fd, operation);
}

// The byte of SQLite's shared memory that a writer locks.
#define WAL_WRITE_LOCK 120

static int control(int (*real)(int, int, ...), int fd, int command, void *argument) {
    if (command != F_SETLK) return real(fd, command, argument);
    const struct flock *lock = argument;
    if (lock->l_type == F_WRLCK && lock->l_start == WAL_WRITE_LOCK) judge("begin", fd, NULL, "");
    int result = real(fd, command, argument);
    if (result != 0 && errno == EAGAIN) note("busy", "", "");
    return result;
}

#define CONTROL(name)                                      \
    int name(int fd, int command, ...) {                   \
        va_list rest;                                      \
        va_start(rest, command);                           \
        void *argument = va_arg(rest, void *);             \
        va_end(rest);                                      \
        return control(REAL(name), fd, command, argument); \
    }

CONTROL(fcntl)
CONTROL(fcntl64)
