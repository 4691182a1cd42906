/* Makes the calls in a mailbox file under qemu-user. `process.rs` is its twin on the host, and
 * `mailbox.rs` describes the layout. Addresses are relative to `__clif_opt_origin`. */

#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

enum status { PENDING, STARTED, RETURNED, TIMED_OUT, MEMORY_FAULT, OTHER_SIGNAL };

struct record {
    uint64_t length, trampoline, callee, status, detail, cells[];
};

extern char __clif_opt_origin[];
#define ORIGIN ((uint64_t)__clif_opt_origin)

static struct record *volatile current;

static void on_signal(int signal, siginfo_t *info, void *context) {
    int is_fault = signal == SIGSEGV || signal == SIGBUS;
    current->status = signal == SIGALRM ? TIMED_OUT : is_fault ? MEMORY_FAULT : OTHER_SIGNAL;
    current->detail = ((ucontext_t *)context)->uc_mcontext.pc - ORIGIN;
    _exit(0);
}

static void catch_signals(void) {
    static char stack[128 << 10];
    static const int signals[] = {SIGALRM, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGABRT};
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, 0);
    for (unsigned i = 0; i < sizeof signals / sizeof *signals; i++)
        sigaction(signals[i], &action, 0);
}

static void set_alarm(uint64_t micros) {
    struct itimerval timer = {.it_value = {micros / 1000000, micros % 1000000}};
    setitimer(ITIMER_REAL, &timer, 0);
}

static uint64_t thread_nanos(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

static void make_call(struct record *record, uint64_t timeout) {
    void (*trampoline)(uint64_t, uint64_t *) = (void *)(ORIGIN + record->trampoline);
    current = record;
    record->status = STARTED;
    set_alarm(timeout);
    uint64_t start = thread_nanos();
    trampoline(ORIGIN + record->callee, record->cells);
    record->detail = thread_nanos() - start;
    set_alarm(0);
    record->status = RETURNED;
}

/* Maps a file as the oracle's heap, as `pages.rs` does on the host. */
static int map_heap(const char *path) {
    enum { HEAP = 0x100000, PAGE = 0x1000, MARGIN = 0x80000 };
    char *heap = (char *)HEAP;
    int file = open(path, O_RDWR), reserved = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    return mmap(heap - MARGIN, 2 * MARGIN, PROT_NONE, reserved, -1, 0) == heap - MARGIN
        && mmap(heap, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == heap
        && mprotect(heap + PAGE, PAGE, PROT_READ) == 0;
}

int main(int argc, char **argv) {
    int file = open(argv[1], O_RDWR);
    off_t bytes = lseek(file, 0, SEEK_END);
    uint64_t *mailbox = mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mailbox == MAP_FAILED || (access("heap", F_OK) == 0 && !map_heap("heap")))
        return 1;
    catch_signals();
    for (uint64_t *word = mailbox + 1; word < mailbox + bytes / sizeof *word; word += *word) {
        struct record *record = (struct record *)word;
        if (record->status == PENDING)
            make_call(record, mailbox[0]);
    }
    return 0;
}
