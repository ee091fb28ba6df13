// Runs CUDA C++ on the host. Each thread of a block is a fiber, which yields at barriers and shuffles.
// Blocks run one after another, so this shows nothing about races between blocks, or about speed.

#include <ucontext.h>

extern "C" {
#define UNARY(name) double name(double) noexcept; float name##f(float) noexcept;
#define BINARY(name) double name(double, double) noexcept; float name##f(float, float) noexcept;
UNARY(sqrt) UNARY(cbrt) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(fabs) UNARY(erf) UNARY(erfc)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(pow) BINARY(atan2) BINARY(hypot) BINARY(fmod) BINARY(copysign)
double fma(double, double, double) noexcept; float fmaf(float, float, float) noexcept;
}
inline float fabs(float x) { return fabsf(x); }
inline float floor(float x) { return floorf(x); }
inline float fmod(float a, float b) { return fmodf(a, b); }
inline float copysign(float a, float b) { return copysignf(a, b); }

// CUDA's hypot can be one ulp high, and so overflows at the largest double.
inline double cuda_hypot(double a, double b) {
  const double exact = hypot(a, b);
  return exact == __DBL_MAX__ && a != 0 && b != 0 ? __builtin_inf() : exact;
}
#define hypot cuda_hypot

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static
#define __popc __builtin_popcount
#define __int_as_float(bits) __builtin_bit_cast(float, bits)
#define __longlong_as_double(bits) __builtin_bit_cast(double, bits)

static struct { unsigned x; } threadIdx, blockIdx, gridDim;

namespace fibers {
enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };
constexpr int MAX_THREADS = 256, STACK_BYTES = 1 << 16;
static struct { ucontext_t context; State state; void* resume[5]; bool started; } fiber[MAX_THREADS];
static char stacks[MAX_THREADS][STACK_BYTES];
static void* scheduler[5];
static unsigned long long offered[MAX_THREADS];
static void (*body)();

// Unlike swapcontext, these make no system call.
[[gnu::noinline]] static void jump(void** to) { __builtin_longjmp(to, 1); }
[[gnu::noinline]] static void pause(State state) {
  fiber[threadIdx.x].state = state;
  if (!__builtin_setjmp(fiber[threadIdx.x].resume)) jump(scheduler);
}
static void start() {
  for (;;) {
    body();
    pause(DONE);
  }
}
[[gnu::noinline]] static void resume(unsigned thread) {
  threadIdx.x = thread;
  if (__builtin_setjmp(scheduler)) return;
  auto& own = fiber[thread];
  if (own.started) jump(own.resume);
  own.started = true;
  getcontext(&own.context);
  own.context.uc_stack = {stacks[thread], 0, STACK_BYTES};
  makecontext(&own.context, start, 0);
  setcontext(&own.context);
}

static bool all_are(State state, unsigned first, unsigned count) {
  for (unsigned thread = first; thread < first + count; ++thread)
    if (fiber[thread].state != state) return false;
  return true;
}

// Each warp runs as far as it can before the next one starts, which exposes a missing barrier.
// Returns false if threads part ways at a barrier or a shuffle.
static bool run_block(unsigned threads, bool backwards) {
  do {
    for (unsigned turn = 0; turn < threads; turn += 32) {
      const unsigned first = backwards ? threads - 32 - turn : turn;
      do
        for (unsigned lane = 0; lane < 32; ++lane) resume(first + (backwards ? 31 - lane : lane));
      while (all_are(AT_SHUFFLE, first, 32));
    }
  } while (all_are(AT_BARRIER, 0, threads));
  return all_are(DONE, 0, threads);
}

template <class T> T from_lane(T value, int lane) {
  __builtin_memcpy(&offered[threadIdx.x], &value, sizeof value);
  pause(AT_SHUFFLE);
  if (lane >= 0) __builtin_memcpy(&value, &offered[threadIdx.x / 32 * 32 + lane], sizeof value);
  pause(AT_SHUFFLE);
  return value;
}

template <class Words> int launch(void (*kernel)(Words), const void* words, int bytes, unsigned blocks,
                                  unsigned threads, bool backwards) {
  static Words arguments;
  static void (*function)(Words);
  if (bytes != sizeof arguments) return 1;
  __builtin_memcpy(&arguments, words, bytes);
  function = kernel;
  body = [] { function(arguments); };
  gridDim.x = blocks;
  for (unsigned turn = 0; turn < blocks; ++turn) {
    blockIdx.x = backwards ? blocks - 1 - turn : turn;
    if (!run_block(threads, backwards)) return 2;
  }
  return 0;
}
}  // namespace fibers

// Fibers never interrupt each other.
template <class T> T atomicAdd(T* cell, T x) { const T old = *cell; *cell = old + x; return old; }
template <class T> T atomicCAS(T* cell, T expected, T x) { const T old = *cell; if (old == expected) *cell = x; return old; }

inline void __syncthreads() { fibers::pause(fibers::AT_BARRIER); }
template <class T> T __shfl_xor_sync(unsigned, T x, int lanes) { return fibers::from_lane(x, threadIdx.x % 32 ^ lanes); }
template <class T> T __shfl_up_sync(unsigned, T x, int by) { return fibers::from_lane(x, (int)(threadIdx.x % 32) - by); }

#define LAUNCHER(name)                                                                                     \
  extern "C" int launch_##name(const void* words, int bytes, unsigned blocks, unsigned threads, int backwards) { \
    return fibers::launch(name, words, bytes, blocks, threads, backwards);                                 \
  }
