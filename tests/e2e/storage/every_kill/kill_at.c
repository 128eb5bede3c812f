/* kill_at PLAN REPORT DIRECTORY PATTERN PROGRAM [ARGUMENT...]
 *
 * Becomes PROGRAM, which is killed just before its Nth system call that changes a file.
 *
 * Counting starts once the file PLAN exists. It holds N, and then optionally the end of a path:
 * counting then starts only when that path is opened. REPORT gets the call that was cut off, as its
 * name and path. Only calls for which that text would match PATTERN are counted.
 *
 * strace counts for each thread and each call apart, and a preloaded library misses the calls that
 * Rust makes without libc. Syncs are not counted: a kill before one leaves the same files as a kill
 * after it.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { NONE = -1 };

/* Each call with the argument that is its path, or else NONE for a descriptor in the first. */
static const struct call {
    long number;
    const char *name;
    int path;
    int open_flags;
} CALLS[] = {
    {SYS_openat, "create", 1, 2},
    {SYS_write, "write", NONE, NONE},
    {SYS_writev, "write", NONE, NONE},
    {SYS_pwrite64, "write", NONE, NONE},
    {SYS_pwritev, "write", NONE, NONE},
    {SYS_copy_file_range, "copy", NONE, NONE},
    {SYS_sendfile, "copy", NONE, NONE},
    {SYS_ftruncate, "truncate", NONE, NONE},
    {SYS_fallocate, "allocate", NONE, NONE},
    {SYS_fchmod, "chmod", NONE, NONE},
    {SYS_fchownat, "chown", 1, NONE},
    {SYS_mkdirat, "mkdir", 1, NONE},
    {SYS_unlinkat, "remove", 1, NONE},
    {SYS_linkat, "link", 3, NONE},
    {SYS_renameat2, "rename", 3, NONE},
#ifdef SYS_renameat
    {SYS_renameat, "rename", 3, NONE},
#endif
#ifdef SYS_open
    {SYS_open, "create", 0, 1},
    {SYS_mkdir, "mkdir", 0, NONE},
    {SYS_unlink, "remove", 0, NONE},
    {SYS_rmdir, "remove", 0, NONE},
    {SYS_link, "link", 1, NONE},
    {SYS_rename, "rename", 1, NONE},
#endif
};

static const char *plan, *report, *directory, *pattern;
static long remaining;
static char awaited[PATH_MAX];

static void read_plan(void) {
    FILE *file = fopen(plan, "r");
    if (!file) return;
    if (fscanf(file, "%ld %4000s", &remaining, awaited) < 1) remaining = 0;
    fclose(file);
}

static void read_path(pid_t thread, const struct call *call, const __uint64_t *arguments, char *path) {
    char source[64];
    ssize_t length;
    if (call->path == NONE) {
        snprintf(source, sizeof source, "/proc/%d/fd/%d", thread, (int)arguments[0]);
        length = readlink(source, path, PATH_MAX - 1);
    } else {
        snprintf(source, sizeof source, "/proc/%d/mem", thread);
        int memory = open(source, O_RDONLY);
        length = pread(memory, path, PATH_MAX - 1, arguments[call->path]);
        close(memory);
    }
    path[length < 0 ? 0 : length] = '\0';
}

static int ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

static void before_call(pid_t thread, const struct call *call, const __uint64_t *arguments) {
    if (!remaining) read_plan();
    if (remaining <= 0) return;
    char path[PATH_MAX];
    read_path(thread, call, arguments, path);
    if (call->open_flags != NONE) {
        if (ends_with(path, awaited)) awaited[0] = '\0';
        if (!(arguments[call->open_flags] & (O_CREAT | O_TRUNC))) return;
    }
    if (call->path == NONE && strncmp(path, directory, strlen(directory))) return;
    char operation[PATH_MAX + 16];
    snprintf(operation, sizeof operation, "%s %s", call->name, path);
    if (awaited[0] || fnmatch(pattern, operation, 0) || --remaining) return;

    FILE *file = fopen(report, "w");
    if (!file || fputs(operation, file) < 0 || fclose(file)) err(1, "%s", report);
    /* The kernel skips the call of a thread that is killed while it is stopped here. */
    kill(thread, SIGKILL);
    remaining = NONE;
}

static void at_system_call(pid_t thread) {
    struct __ptrace_syscall_info info;
    if (ptrace(PTRACE_GET_SYSCALL_INFO, thread, sizeof info, &info) < 0) return;
    if (info.op != PTRACE_SYSCALL_INFO_ENTRY) return;
    for (size_t index = 0; index < sizeof CALLS / sizeof *CALLS; index++)
        if (CALLS[index].number == (long)info.entry.nr)
            before_call(thread, &CALLS[index], info.entry.args);
}

static void trace(pid_t program, int attached) {
    long options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_EXITKILL;
    if (ptrace(PTRACE_SEIZE, program, 0, options) || ptrace(PTRACE_INTERRUPT, program, 0, 0))
        err(1, "ptrace");
    if (write(attached, "", 1) != 1) err(1, "write");
    int status;
    for (pid_t thread; (thread = waitpid(-1, &status, __WALL)) > 0;) {
        if (!WIFSTOPPED(status)) continue;
        int is_call = WSTOPSIG(status) == (SIGTRAP | 0x80);
        int is_event = status >> 16;
        if (is_call) at_system_call(thread);
        ptrace(PTRACE_SYSCALL, thread, 0, is_call || is_event ? 0 : WSTOPSIG(status));
    }
}

/* The tracer is the child, so that the program keeps the process id that the test knows. */
int main(int count, char **arguments) {
    if (count < 6) errx(2, "usage: kill_at PLAN REPORT DIRECTORY PATTERN PROGRAM [ARGUMENT...]");
    plan = arguments[1];
    report = arguments[2];
    directory = arguments[3];
    pattern = arguments[4];
    /* For Yama. Without it, this fails and is not needed. */
    prctl(PR_SET_PTRACER, getpid());
    int attached[2];
    if (pipe2(attached, O_CLOEXEC)) err(1, "pipe");
    if (fork() == 0) {
        trace(getppid(), attached[1]);
        return 0;
    }
    close(attached[1]);
    char byte;
    if (read(attached[0], &byte, 1) != 1) errx(1, "the tracer did not attach");
    execv(arguments[5], arguments + 5);
    err(1, "%s", arguments[5]);
}
