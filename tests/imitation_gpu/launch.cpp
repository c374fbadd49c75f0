// Runs one launch of a kernel, block after block.
//
// Where a block's threads cooperate, each is a fibre: it has its own stack, and runs until it comes to a
// barrier. Warps take turns in an order that flips at every barrier, so a missing one shows as a wrong result.
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

struct dim3 {
    unsigned x, y, z;
};
constexpr int WARP = 32, MOST_THREADS = 1024;
// Not a power of two, so that the tops of the stacks do not compete for the same cache sets.
constexpr int STACK_BYTES = 64 * 1024 + 64;
// A thread that waits this often is taken to hang.
constexpr int MOST_WAITS = 100000;

extern "C" {
dim3 threadIdx, blockIdx, blockDim, gridDim;
long long shuffle_slots[MOST_THREADS];
}

enum State { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, FINISHED };

// makecontext gives a fibre its stack. After that it is switched by _longjmp, which needs no system call.
struct Fibre {
    jmp_buf start, paused;
    State state;
    int waits;
    alignas(64) char stack[STACK_BYTES];
};

static Fibre fibres[MOST_THREADS];
static Fibre* running;
static jmp_buf scheduler, end_of_launch;
static void (*kernel)(void*);
static void* arguments;
static char message[300];

extern "C" [[noreturn]] void fault(const char* format, ...) {
    int length = sprintf(message, "block %u, thread %u: ", blockIdx.x, threadIdx.x);
    va_list values;
    va_start(values, format);
    vsnprintf(message + length, sizeof message - length, format, values);
    va_end(values);
    _longjmp(end_of_launch, 1);
}

static void yield(State state) {
    running->state = state;
    if (++running->waits > MOST_WAITS) fault("it hangs");
    if (!_setjmp(running->paused)) _longjmp(scheduler, 1);
}

extern "C" void wait_for_block() { yield(AT_BLOCK_BARRIER); }
extern "C" void wait_for_warp() { yield(AT_WARP_BARRIER); }

static void fibre_main() {
    if (!_setjmp(running->start)) _longjmp(scheduler, 1);
    kernel(arguments);
    running->state = FINISHED;
    _longjmp(scheduler, 1);
}

[[gnu::noinline]] static void create(Fibre* fibre) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = fibre->stack;
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, fibre_main, 0);
    running = fibre;
    if (!_setjmp(scheduler)) setcontext(&context);
}

[[gnu::constructor]] static void create_fibres() {
    for (Fibre& fibre : fibres) create(&fibre);
}

static void enter_thread(unsigned thread) {
    threadIdx = {thread % blockDim.x, thread / blockDim.x % blockDim.y, thread / blockDim.x / blockDim.y};
}

[[gnu::noinline]] static void resume(int thread) {
    enter_thread(thread);
    running = fibres + thread;
    if (!_setjmp(scheduler)) _longjmp(running->waits ? running->paused : running->start, 1);
}

// Lets the threads that wait in this state go on, and says whether there were any.
static bool release(int first, int last, State state) {
    bool any = false;
    for (Fibre* fibre = fibres + first; fibre < fibres + last; fibre++) {
        if (fibre->state == state) {
            fibre->state = READY;
            any = true;
        }
    }
    return any;
}

static void run_warp_to_block_barrier(int first, int last) {
    do {
        for (int thread = first; thread < last; thread++)
            if (fibres[thread].state == READY) resume(thread);
    } while (release(first, last, AT_WARP_BARRIER));
}

static void run_block_as_fibres(int threads) {
    for (int thread = 0; thread < threads; thread++) {
        fibres[thread].state = READY;
        fibres[thread].waits = 0;
    }
    const int warps = (threads + WARP - 1) / WARP;
    bool ascending = blockIdx.x % 2;
    do {
        for (int turn = 0; turn < warps; turn++) {
            const int first = WARP * (ascending ? turn : warps - 1 - turn);
            run_warp_to_block_barrier(first, first + WARP < threads ? first + WARP : threads);
        }
        ascending = !ascending;
    } while (release(0, threads, AT_BLOCK_BARRIER));
}

// CUDA promises no order of blocks or threads, so both go backwards.
static void run_grid(bool cooperates) {
    const int threads = blockDim.x * blockDim.y * blockDim.z;
    for (blockIdx.z = gridDim.z; blockIdx.z--;)
        for (blockIdx.y = gridDim.y; blockIdx.y--;)
            for (blockIdx.x = gridDim.x; blockIdx.x--;) {
                if (cooperates) {
                    run_block_as_fibres(threads);
                    continue;
                }
                for (int thread = threads; thread--;) {
                    enter_thread(thread);
                    kernel(arguments);
                }
            }
}

// `sizes` are those of the grid and then of a block. Frees the arguments, and returns the fault or "".
extern "C" const char* launch(void (*run_thread)(void*), void* copied, const dim3* sizes, int cooperates) {
    kernel = run_thread;
    arguments = copied;
    gridDim = sizes[0];
    blockDim = sizes[1];
    message[0] = 0;
    if (!_setjmp(end_of_launch)) run_grid(cooperates);
    free(arguments);
    return message;
}
