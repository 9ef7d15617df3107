// A tile in shared memory whose rows are permuted, in units of UNIT_BYTES, so that one unit from
// each of several consecutive rows covers every bank. Padding would do that too, but would make
// cp.async split its requests. All sizes are powers of two.
#pragma once
#include "async_copy.cuh"

template <typename T, int ROWS, int COLS, int UNIT_BYTES>
struct alignas(128) Swizzled {
  static constexpr unsigned UNIT = UNIT_BYTES / sizeof(T);
  static constexpr unsigned ROW_UNITS = (COLS + UNIT - 1) / UNIT, BANK_UNITS = 128 / UNIT_BYTES;
  T elements[ROWS * COLS];

  __device__ T* at(unsigned row, unsigned col) {
    const unsigned twist =
        ROW_UNITS < BANK_UNITS ? row * ROW_UNITS / BANK_UNITS % ROW_UNITS : row % BANK_UNITS;
    return elements + row * COLS + (col ^ twist * UNIT);
  }

  // Shares the tile out in runs of RUN elements. `work` gets this thread's first row and column,
  // and how far each run is from there, which is known at compile time.
  template <int THREADS, int RUN, typename Work>
  __device__ static void for_each_run(Work work) {
    const unsigned own = threadIdx.x % THREADS * RUN;
#pragma unroll
    for (unsigned passed = 0; passed < ROWS * COLS; passed += THREADS * RUN)
      if (ROWS * COLS >= THREADS * RUN || own < ROWS * COLS)
        work(int(own / COLS), int(own % COLS), int(passed / COLS), int(passed % COLS));
  }

  // Starts copying a part of a matrix in. What lies past its edges becomes zero.
  template <int THREADS, int RUN>
  __device__ void fetch(const T* corner, int pitch, int rows_left, int cols_left) {
    for_each_run<THREADS, RUN>([&](int row, int col, int down, int across) {
      const T* const first = corner + size_t(row) * pitch + col;
      copy_async<RUN>(at(row + down, col + across), first + size_t(down) * pitch + across,
                      down < rows_left - row && across < cols_left - col);
    });
  }
};
