// Checks and times C = A B^T in bfloat16, with an exported header: tuned_matmul [MxNxK...]
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "tuned.cuh"

using bf16 = __nv_bfloat16;

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(status));
  std::exit(2);
}

template <typename T>
struct DeviceArray {
  T* data = nullptr;
  explicit DeviceArray(size_t count) { check(cudaMalloc(&data, count * sizeof(T))); }
  DeviceArray(const DeviceArray&) = delete;
  ~DeviceArray() { cudaFree(data); }
};

// Values spread evenly from -1 to 1.
__global__ void fill(bf16* values, size_t count, unsigned seed) {
  const size_t index = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
  unsigned bits = unsigned(index) * 2654435761u + seed;
  for (int round = 0; round < 2; ++round) bits = (bits ^ bits >> 15) * 2246822519u;
  if (index < count) values[index] = bf16(float(int(bits)) * 0x1p-31f);
}

// Allows for one rounding to bfloat16, and for float32 sums in another order.
__global__ void count_wrong(const bf16* a, const bf16* b, const bf16* c, int m, int n, int k,
                            unsigned* wrong) {
  const size_t index = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index >= size_t(m) * n) return;
  const bf16 *row = a + index % m * k, *col = b + index / m * k;
  float sum = 0;
  for (int i = 0; i < k; ++i) sum += float(row[i]) * float(col[i]);
  const float got = c[index % m * n + index / m];
  if (!(fabsf(got - sum) <= fabsf(sum) * 0x1p-8f + k * 0x1p-19f)) atomicAdd(wrong, 1);
}

// Microseconds for one call, replayed from a graph that takes turns with the sets of buffers.
template <typename Call>
float time_us(Call call, int sets, cudaStream_t stream) {
  const int calls = sets * std::max(1, 16 / sets);
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int i = 0; i < calls; ++i) call(i % sets);
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&replay, graph));
  std::vector<cudaEvent_t> marks(8);
  for (cudaEvent_t& mark : marks) {
    check(cudaEventCreate(&mark));
    check(cudaGraphLaunch(replay, stream));
    check(cudaEventRecord(mark, stream));
  }
  check(cudaStreamSynchronize(stream));
  std::vector<float> ms(marks.size() - 1);
  for (size_t i = 0; i < ms.size(); ++i) check(cudaEventElapsedTime(&ms[i], marks[i], marks[i + 1]));
  for (cudaEvent_t mark : marks) check(cudaEventDestroy(mark));
  check(cudaGraphExecDestroy(replay));
  check(cudaGraphDestroy(graph));
  std::sort(ms.begin(), ms.end());
  return ms[ms.size() / 2] * 1000 / calls;
}

bool try_shape(int m, int n, int k, cudaStream_t stream) {
  const auto padded = [](size_t count) { return (count + 255) / 256 * 256; };
  const size_t a_count = padded(size_t(m) * k), b_count = padded(size_t(n) * k);
  const size_t c_count = padded(size_t(m) * n);
  // Enough sets that a call finds none of its data in L2.
  const int sets = std::min<size_t>(64, 75'000'000 / (a_count + b_count + c_count) + 1);
  DeviceArray<bf16> a(sets * a_count), b(sets * b_count), c(sets * c_count);
  DeviceArray<char> workspace(matmul_bf16_nt_workspace_size(m, n, k));
  DeviceArray<unsigned> wrong(1);
  fill<<<sets * a_count / 256, 256, 0, stream>>>(a.data, sets * a_count, 1);
  fill<<<sets * b_count / 256, 256, 0, stream>>>(b.data, sets * b_count, 2);
  check(cudaMemsetAsync(c.data, 0xFF, c_count * sizeof(bf16), stream));
  check(cudaMemsetAsync(wrong.data, 0, sizeof(unsigned), stream));

  const auto call = [&](int set) {
    check(matmul_bf16_nt(a.data + set * a_count, b.data + set * b_count, c.data + set * c_count, m,
                         n, k, workspace.data, stream));
  };
  const float us = time_us(call, sets, stream);
  count_wrong<<<c_count / 256, 256, 0, stream>>>(a.data, b.data, c.data, m, n, k, wrong.data);
  unsigned count;
  check(cudaMemcpyAsync(&count, wrong.data, sizeof(count), cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));
  std::printf("%dx%dx%d %s %.3f us %s\n", m, n, k, count ? "WRONG" : "ok", us,
              matmul_bf16_nt_kernel(a.data, b.data, c.data, m, n, k));
  return count == 0;
}

int main(int argc, char** argv) {
  std::vector<const char*> shapes(argv + 1, argv + argc);
  if (shapes.empty())
    shapes = {"2048x2048x2048", "16x4096x4096", "64x64x65536", "630x840x1001",  // Tuned,
              "1500x2304x768",  "5x3000x2048",  "100x72x40000", "777x555x333"};  // and not.
  cudaStream_t stream;
  check(cudaStreamCreate(&stream));
  bool all_right = true;
  for (const char* shape : shapes) {
    int m, n, k;
    if (std::sscanf(shape, "%9dx%9dx%9d", &m, &n, &k) != 3 || std::min({m, n, k}) < 1) {
      std::fprintf(stderr, "bad shape %s: give MxNxK\n", shape);
      return 2;
    }
    all_right &= try_shape(m, n, k, stream);
  }
  return all_right ? 0 : 1;
}
