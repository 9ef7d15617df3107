// Multiply-adds on a thread's own tile. Registers lie in two banks that give one operand a cycle
// each, so an instruction waits unless its third operand is left over from the one before.
#pragma once

// Down one column and up the next, so that each multiply-add reuses one of the two factors.
template <typename T, int ROWS, int COLS>
__device__ inline void add_outer_product(T (&acc)[ROWS][COLS], const T (&column)[ROWS],
                                         const T (&row)[COLS]) {
#pragma unroll
  for (int j = 0; j < COLS; ++j)
#pragma unroll
    for (int step = 0; step < ROWS; ++step) {
      const int i = j % 2 ? ROWS - 1 - step : step;
      acc[i][j] += column[i] * row[j];
    }
}

// A wide store takes consecutive registers. Storing a copy leaves the compiler free to put each
// accumulator in the bank that suits the loop. It may not drop a float's + 0, which changes -0.
template <typename T>
__device__ inline T detach(T acc) {
  return acc + T(0);
}
