// The tiled matmul of every CUDA course, as a whole program. It has no bounds checks, so it is only
// right where TILE divides the shape. docs/your-kernel.md tunes it as it stands.
#include <cuda_runtime.h>

#include <iostream>
#include <vector>

#define TILE 16

__global__ void matmul(const float* A, const float* B, float* C, int M, int N, int K) {
  __shared__ float As[TILE][TILE], Bs[TILE][TILE];
  const int tx = threadIdx.x, ty = threadIdx.y;
  const int row = blockIdx.y * TILE + ty, col = blockIdx.x * TILE + tx;

  float sum = 0;
  for (int first = 0; first < K; first += TILE) {
    As[ty][tx] = A[row * K + first + tx];
    Bs[ty][tx] = B[(first + ty) * N + col];
    __syncthreads();
    for (int i = 0; i < TILE; ++i) sum += As[ty][i] * Bs[i][tx];
    __syncthreads();
  }
  C[row * N + col] = sum;
}

int main() {
  const int size = 1024;
  std::vector<float> host(size * size, 1.0f);
  const size_t bytes = host.size() * sizeof(float);
  float *ones, *product;
  cudaMalloc(&ones, bytes);
  cudaMalloc(&product, bytes);
  cudaMemcpy(ones, host.data(), bytes, cudaMemcpyHostToDevice);
  matmul<<<dim3(size / TILE, size / TILE), dim3(TILE, TILE)>>>(ones, ones, product, size, size, size);
  cudaMemcpy(host.data(), product, bytes, cudaMemcpyDeviceToHost);
  std::cout << host[0] << "\n";
}
