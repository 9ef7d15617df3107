// Runs a grid one block at a time. Each thread of the block runs until it meets a barrier, so a
// missing barrier gives a wrong result every time instead of now and then. A thread that waits keeps
// its fiber, and one that finishes hands it on, so a kernel without barriers needs no switches.
#undef _FORTIFY_SOURCE  // It forbids jumping between stacks.
#include "scheduler.h"

#include <dlfcn.h>
#include <link.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

extern "C" {
uint3 threadIdx, blockIdx, blockDim, gridDim;
char refusal[256];
void* __tls_get_addr(size_t module_and_offset[2]);
}

namespace cuda_on_cpu {
char* dynamic_shared;
}

namespace {
using namespace cuda_on_cpu;

constexpr unsigned MAX_THREADS = 1024, WARP = 32;
constexpr size_t STACK_BYTES = 1 << 20, GUARD_BYTES = 1 << 16, DYNAMIC_SHARED_BYTES = 256 << 10;
constexpr int FAULTS[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE, SIGABRT};

enum class State { READY, WAITS_FOR_WARP, WAITS_FOR_BLOCK, FINISHED };

struct Copy {
  char* target;
  const char* source;
  size_t bytes, zeros_after, commit;
};

struct Fiber {
  jmp_buf resume_point;
  char* stack;
  Copy* copies;  // Those that its thread has started, oldest first.
  size_t copy_count, copy_capacity, commits;
};

struct Thread {
  uint3 index;
  State state;
  Fiber* fiber;  // From its start to its end.
  unsigned lanes;  // Whom it waits for in its warp. Once it is woken, those that came.
  unsigned line;   // If not 0, it waits for whichever lanes reach that line.
};

// Whose turn is next: how many warps of the block have had theirs, and how many lanes of this one.
struct Turn {
  unsigned warp, lane;
} turn;

Thread threads[MAX_THREADS], *running;
Fiber fibers[MAX_THREADS], *idle[MAX_THREADS];
unsigned thread_count, fibers_started, idle_count;
jmp_buf scheduler;
const Entry* kernel;
const char* arguments;
bool backwards;  // The order of threads and of blocks.

sigjmp_buf escape;
size_t fault_address;

unsigned in_turn(unsigned step, unsigned count) { return backwards ? count - 1 - step : step; }

bool wake(State waiting) {
  bool any = false;
  for (Thread* thread = threads; thread != threads + thread_count; ++thread)
    if (thread->state == waiting) {
      thread->state = State::READY;
      any = true;
    }
  return any;
}

// Wakes each group whose lanes are all there. Failing that, the lanes at the earliest line, as they
// may yet catch up with those at a later one. Failing that, every lane that waits for the warp.
bool wake_lanes(Thread* warp, unsigned count) {
  unsigned waiting = 0, alive = 0, line = ~0u;
  for (unsigned lane = 0; lane < count; ++lane) {
    alive |= unsigned(warp[lane].state != State::FINISHED) << lane;
    if (warp[lane].state != State::WAITS_FOR_WARP) continue;
    waiting |= 1u << lane;
    if (warp[lane].line && warp[lane].line < line) line = warp[lane].line;
  }
  unsigned woken = 0, at_line = 0;
  for (unsigned left = waiting; left;) {
    const Thread& first = warp[__builtin_ctz(left)];
    unsigned alike = 0;
    for (unsigned rest = left; rest; rest &= rest - 1)
      if (const Thread& other = warp[__builtin_ctz(rest)];
          other.lanes == first.lanes && other.line == first.line)
        alike |= rest & -rest;
    if (first.line == line) at_line = alike;
    if (!first.line && !(first.lanes & alive & ~alike)) woken |= alike;
    left &= ~alike;
  }
  if (!woken) woken = at_line ? at_line : waiting;
  for (unsigned rest = woken; rest; rest &= rest - 1) {
    Thread& thread = warp[__builtin_ctz(rest)];
    thread.state = State::READY;
    thread.lanes = (thread.lanes & woken) | (rest & -rest);
  }
  return woken;
}

// A warp's lanes take turns until none waits for the warp, and then the block's warps do until none
// waits for the block. Null once every thread has finished.
Thread* next_ready() {
  const unsigned warps = (thread_count + WARP - 1) / WARP;
  for (;;) {
    const unsigned first = in_turn(turn.warp, warps) * WARP;
    const unsigned count = thread_count - first < WARP ? thread_count - first : WARP;
    while (turn.lane < count)
      if (Thread* lane = threads + first + in_turn(turn.lane++, count); lane->state == State::READY)
        return lane;
    turn.lane = 0;
    if (wake_lanes(threads + first, count) || ++turn.warp < warps) continue;
    turn.warp = 0;
    if (!wake(State::WAITS_FOR_BLOCK)) return nullptr;
  }
}

// _setjmp and _longjmp switch fibers without the system call that swapcontext makes. The jump is
// the C library's own: AddressSanitizer's takes any jump for one that abandons its stack.
const auto jump = reinterpret_cast<void (*)(jmp_buf, int)>(
    dlsym(dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD), "_longjmp"));

// Returns once `own` is resumed.
__attribute__((noinline)) void switch_to(jmp_buf next, jmp_buf own) {
  if (!_setjmp(own)) jump(next, 1);
}

// Goes on with the next thread, or after the last one with the scheduler.
void run_next(jmp_buf own) {
  if (!(running = next_ready())) return switch_to(scheduler, own);
  threadIdx = running->index;
  if (!running->fiber) running->fiber = idle[--idle_count];
  if (running->fiber->resume_point != own) switch_to(running->fiber->resume_point, own);
}

void suspend(State state) {
  running->state = state;
  run_next(running->fiber->resume_point);
}

unsigned wait_in_warp(unsigned lanes, unsigned line) {
  running->lanes = lanes;
  running->line = line;
  suspend(State::WAITS_FOR_WARP);
  return running->lanes;
}

void fiber_main() {
  Fiber* const own = idle[idle_count - 1];
  switch_to(scheduler, own->resume_point);
  for (;;) {
    own->copy_count = 0;
    kernel->invoke(arguments);
    running->state = State::FINISHED;
    running->fiber = nullptr;
    idle[idle_count++] = own;
    run_next(own->resume_point);
  }
}

char* map_guarded(size_t bytes) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  char* base = static_cast<char*>(mmap(nullptr, bytes + 2 * GUARD_BYTES, PROT_NONE, flags, -1, 0));
  mprotect(base + GUARD_BYTES, bytes, PROT_READ | PROT_WRITE);
  return base + GUARD_BYTES;
}

__attribute__((noinline)) void start_fiber(unsigned number) {
  Fiber* const fiber = idle[idle_count++] = &fibers[number];
  if (!fiber->stack) fiber->stack = map_guarded(STACK_BYTES);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber->stack;
  context.uc_stack.ss_size = STACK_BYTES - number % 64 * 64;  // Staggered over the cache's sets.
  makecontext(&context, fiber_main, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

void run_block() {
  wake(State::FINISHED);
  turn = {};
  run_next(scheduler);
}

// __shared__ variables are thread_local, so together they are their library's TLS segment.
struct StaticShared {
  size_t inside, module = 0, bytes = 0;
};

StaticShared find_static_shared(const Entry* entry) {
  StaticShared found = {reinterpret_cast<size_t>(entry)};
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* data) -> int {
        auto& found = *static_cast<StaticShared*>(data);
        bool holds_entry = false;
        found.module = library->dlpi_tls_modid;
        found.bytes = 0;
        for (int i = 0; i < library->dlpi_phnum; ++i) {
          const auto& segment = library->dlpi_phdr[i];
          if (segment.p_type == PT_TLS) found.bytes = segment.p_memsz;
          holds_entry |= segment.p_type == PT_LOAD &&
                         found.inside - library->dlpi_addr - segment.p_vaddr < segment.p_memsz;
        }
        return holds_entry;
      },
      &found);
  return found;
}

void run_blocks(size_t dynamic_bytes) {
  const auto [width, height, depth] = blockDim;
  thread_count = width * height * depth;
  while (fibers_started < thread_count) start_fiber(fibers_started++);
  for (unsigned t = 0; t < thread_count; ++t)
    threads[t] = {{t % width, t / width % height, t / (width * height)}, State::FINISHED, nullptr};

  static char* const dynamic_end = map_guarded(DYNAMIC_SHARED_BYTES) + DYNAMIC_SHARED_BYTES;
  dynamic_shared = dynamic_end - (dynamic_bytes + 15) / 16 * 16;
  const StaticShared shared = find_static_shared(kernel);
  size_t location[] = {shared.module, 0};
  void* const static_shared = shared.bytes ? __tls_get_addr(location) : nullptr;

  for (unsigned z = 0; z < gridDim.z; ++z)
    for (unsigned y = 0; y < gridDim.y; ++y)
      for (unsigned x = 0; x < gridDim.x; ++x) {
        blockIdx = {in_turn(x, gridDim.x), in_turn(y, gridDim.y), in_turn(z, gridDim.z)};
        // Shared memory starts out as garbage: here, NaN.
        if (static_shared) memset(static_shared, 0xFF, shared.bytes);
        memset(dynamic_shared, 0xFF, dynamic_bytes);
        run_block();
      }
}

void on_fault(int signal, siginfo_t* info, void*) {
  fault_address = reinterpret_cast<size_t>(info->si_addr);
  siglongjmp(escape, signal);
}

}  // namespace

void cuda_on_cpu::wait_for_block() { suspend(State::WAITS_FOR_BLOCK); }
unsigned cuda_on_cpu::wait_for_lanes(unsigned lanes) { return wait_in_warp(lanes, 0); }
unsigned cuda_on_cpu::converged_lanes(unsigned line) { return wait_in_warp(~0u, line); }

void cuda_on_cpu::start_copy(void* target, const void* source, size_t bytes, size_t zeros_after) {
  Fiber& own = *running->fiber;
  if (own.copy_count == own.copy_capacity) {
    own.copy_capacity = 2 * own.copy_capacity + 8;
    own.copies = static_cast<Copy*>(realloc(own.copies, own.copy_capacity * sizeof(Copy)));
  }
  own.copies[own.copy_count++] = {static_cast<char*>(target), static_cast<const char*>(source),
                                  bytes, zeros_after, own.commits};
  memset(target, 0xFF, bytes + zeros_after);
}

void cuda_on_cpu::commit_copies() { ++running->fiber->commits; }

void cuda_on_cpu::wait_for_copies(size_t newest_commits_left) {
  Fiber& own = *running->fiber;
  size_t kept = 0;
  for (const Copy* copy = own.copies; copy != own.copies + own.copy_count; ++copy)
    if (own.commits - copy->commit > newest_commits_left) {
      memcpy(copy->target, copy->source, copy->bytes);
      memset(copy->target + copy->bytes, 0, copy->zeros_after);
    } else {
      own.copies[kept++] = *copy;
    }
  own.copy_count = kept;
}

void cuda_on_cpu::refuse(const char* format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(refusal, sizeof(refusal), format, values);
  va_end(values);
  siglongjmp(escape, -1);
}

extern "C" size_t static_shared_bytes(const Entry* entry) { return find_static_shared(entry).bytes; }

// Returns 0, the signal that stopped the kernel, or -1 with the reason in `refusal`.
extern "C" int run_grid(const Entry* entry, const uint3 geometry[2], size_t dynamic_bytes,
                        const char* packed, int in_reverse, size_t* faulted_at) {
  kernel = entry;
  arguments = packed;
  gridDim = geometry[0];
  blockDim = geometry[1];
  backwards = in_reverse;

  // The handler needs a stack of its own to survive a fiber that overflowed its one.
  static const stack_t handler_stack = {map_guarded(STACK_BYTES), 0, STACK_BYTES};
  sigaltstack(&handler_stack, nullptr);
  static struct sigaction handler, previous[NSIG];
  handler.sa_sigaction = on_fault;
  handler.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (int fault : FAULTS) sigaction(fault, &handler, &previous[fault]);

  const int caught = sigsetjmp(escape, 1);
  if (caught) fibers_started = idle_count = 0;  // They stopped in the middle of the kernel.
  else run_blocks(dynamic_bytes);

  for (int fault : FAULTS) sigaction(fault, &previous[fault], nullptr);
  *faulted_at = fault_address;
  return caught;
}
