// Combines a kernel's partial results. Each part is laid out like the whole output.
// A block takes blockDim.x elements, and its blockDim.y rows share their parts: a power of two,
// and no more than there are parts.
template <typename Value, typename Element, typename Combine>
__device__ void autotune_finish(const Element* parts, Element* output, long long part_count,
                                long long size, Combine combine) {
  __shared__ Value values[256];
  const long long element = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  const unsigned own = threadIdx.y * blockDim.x + threadIdx.x;
  Value value = 0;
  if (element < size) {
    value = Value(parts[threadIdx.y * size + element]);
    for (long long part = threadIdx.y + blockDim.y; part < part_count; part += blockDim.y)
      value = combine(value, Value(parts[part * size + element]));
  }
  for (unsigned gap = blockDim.y / 2; gap > 0; gap /= 2) {
    values[own] = value;
    __syncthreads();
    if (threadIdx.y < gap && element < size) value = combine(value, values[own + gap * blockDim.x]);
    __syncthreads();
  }
  if (threadIdx.y == 0 && element < size) output[element] = Element(value);
}
