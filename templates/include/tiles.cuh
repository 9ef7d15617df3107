// Older names for what tile_coord.cuh declares, which users' templates may still use.
#pragma once
#include "tile_coord.cuh"

using Corner = TileCoord;

template <int HEIGHT, int WIDTH, bool BATCHED>
__device__ inline Corner tile_corner(unsigned tile, int rows, int cols) {
  return tile_coord<HEIGHT, WIDTH, BATCHED>(tile, rows, cols);
}

template <int HEIGHT, int WIDTH, bool BATCHED>
__device__ inline Corner grouped_tile_corner(unsigned tile, int rows, int cols, unsigned group) {
  return grouped_tile_coord<HEIGHT, WIDTH, BATCHED>(tile, rows, cols, group);
}
