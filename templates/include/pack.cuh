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

// The same, to global memory. Left to itself, the compiler splits some of these into single words.
template <int COUNT, typename T>
__device__ inline void store_global(T* target, Pack<T, COUNT> pack) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(pack) == 8 || sizeof(pack) == 16) {
    unsigned words[4];
    memcpy(words, &pack, sizeof(pack));
    if constexpr (sizeof(pack) == 8)
      asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(target), "r"(words[0]), "r"(words[1]));
    else
      asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(target), "r"(words[0]),
                   "r"(words[1]), "r"(words[2]), "r"(words[3]));
  } else
#endif
    store_pack(target, pack);
}

template <typename To, typename From, int COUNT>
__device__ inline Pack<To, COUNT> convert(Pack<From, COUNT> pack) {
  Pack<To, COUNT> converted;
#pragma unroll
  for (int i = 0; i < COUNT; ++i) converted.at[i] = To(pack.at[i]);
  return converted;
}
