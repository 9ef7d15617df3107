// The usual names for what tiles.cuh declares.
#pragma once
#include "tiles.cuh"

using TileCoord = Corner;

template <int HEIGHT, int WIDTH, bool BATCHED>
__device__ inline TileCoord tile_coord(unsigned tile, int rows, int cols) {
  return tile_corner<HEIGHT, WIDTH, BATCHED>(tile, rows, cols);
}

template <int HEIGHT, int WIDTH, bool BATCHED>
__device__ inline TileCoord grouped_tile_coord(unsigned tile, int rows, int cols, unsigned group) {
  return grouped_tile_corner<HEIGHT, WIDTH, BATCHED>(tile, rows, cols, group);
}
