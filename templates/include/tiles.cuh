// Which tile of the output a block works on. Grids are 1-D, because only a grid's first dimension
// may exceed 65535.
#pragma once

struct Corner {
  int row, col;
};

__device__ inline int cdiv(int dividend, int divisor) { return (dividend + divisor - 1) / divisor; }

// Tiles numbered along the rows of a matrix with `cols` columns.
template <int HEIGHT, int WIDTH>
__device__ inline Corner tile_corner(unsigned tile, int cols) {
  const unsigned across = cdiv(cols, WIDTH);
  return {int(tile / across) * HEIGHT, int(tile % across) * WIDTH};
}

// Tiles numbered down the columns of bands that are `group` tiles high. Blocks that run at the same
// time then cover a squarish patch, and find more of each other's operands in L2.
template <int HEIGHT, int WIDTH>
__device__ inline Corner grouped_tile_corner(unsigned tile, int rows, int cols, unsigned group) {
  const unsigned band_tiles = group * cdiv(cols, WIDTH);
  const unsigned band_top = tile / band_tiles * group, within = tile % band_tiles;
  const unsigned rows_left = cdiv(rows, HEIGHT) - band_top;
  const unsigned band_height = rows_left < group ? rows_left : group;
  return {int(band_top + within % band_height) * HEIGHT, int(within / band_height) * WIDTH};
}
