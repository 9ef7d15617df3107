// Which tile of the output a block works on. Grids are 1-D, because only a grid's first dimension
// may exceed 65535. The items of a batch follow one another along it.
#pragma once

// A tile's first row and column, and its item of the batch.
struct Corner {
  int row, col;
  size_t item;
};

__device__ inline int cdiv(int dividend, int divisor) { return (dividend + divisor - 1) / divisor; }

// Tiles numbered along the rows of a matrix.
template <int HEIGHT, int WIDTH, bool BATCHED>
__device__ inline Corner tile_corner(unsigned tile, int rows, int cols) {
  const unsigned down = cdiv(rows, HEIGHT), across = cdiv(cols, WIDTH);
  const unsigned item = BATCHED ? tile / across / down : 0;
  return {int(tile / across - item * down) * HEIGHT, int(tile % across) * WIDTH, item};
}

// Tiles numbered down the columns of groups that are `group` tiles high. Blocks that run at the
// same time then cover a squarish patch, and find more of each other's operands in L2.
template <int HEIGHT, int WIDTH, bool BATCHED>
__device__ inline Corner grouped_tile_corner(unsigned tile, int rows, int cols, unsigned group) {
  const unsigned down = cdiv(rows, HEIGHT), across = cdiv(cols, WIDTH);
  const unsigned item = BATCHED ? tile / (down * across) : 0;
  tile -= item * down * across;
  group = group < down ? group : down;
  const unsigned band_top = tile / (group * across) * group, within = tile % (group * across);
  const unsigned band_height = down - band_top < group ? down - band_top : group;
  return {int(band_top + within % band_height) * HEIGHT, int(within / band_height) * WIDTH, item};
}
