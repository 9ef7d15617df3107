// Multiply-adds on a thread's own tile. Registers lie in two banks that give one operand a cycle each,
// so an instruction waits unless its third operand is left over from the one before.
#pragma once

// Down one column and up the next: every step keeps one of the two factors.
template <typename Sum, int ROWS, int COLS>
__device__ inline void add_outer_product(Sum (&sums)[ROWS][COLS], const Sum (&column)[ROWS],
                                         const Sum (&row)[COLS]) {
#pragma unroll
  for (int j = 0; j < COLS; ++j)
#pragma unroll
    for (int step = 0; step < ROWS; ++step) {
      const int i = j % 2 ? ROWS - 1 - step : step;
      sums[i][j] += column[i] * row[j];
    }
}

// A wide store takes consecutive registers. Storing a copy leaves the compiler free to put each sum
// in the bank that suits the loop. For floats it may not drop the addition, which changes -0.
template <typename Sum>
__device__ inline Sum detach(Sum sum) {
  return sum + Sum(0);
}
