// Neighbouring elements that move in one instruction.
#pragma once

template <typename T, int COUNT>
struct alignas(sizeof(T) * COUNT) Pack {
  T at[COUNT];
};

template <int COUNT, typename T>
__device__ inline Pack<T, COUNT> load_pack(const T* source) {
  return *reinterpret_cast<const Pack<T, COUNT>*>(source);
}

template <int COUNT, typename T>
__device__ inline void store_pack(T* target, Pack<T, COUNT> pack) {
  *reinterpret_cast<Pack<T, COUNT>*>(target) = pack;
}

template <typename To, typename From, int COUNT>
__device__ inline Pack<To, COUNT> convert(Pack<From, COUNT> pack) {
  Pack<To, COUNT> converted;
#pragma unroll
  for (int i = 0; i < COUNT; ++i) converted.at[i] = To(pack.at[i]);
  return converted;
}
