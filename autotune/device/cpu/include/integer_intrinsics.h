// Bits, wide products, and arithmetic on the bytes or the halves of a word.
#pragma once
#include "vector_types.h"

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __clzll(long long bits) { return bits ? __builtin_clzll(bits) : 64; }

inline unsigned long long __brevll(unsigned long long bits) {
  unsigned long long reversed = 0;
  for (int i = 0; i < 64; ++i) reversed = reversed << 1 | (bits >> i & 1);
  return reversed;
}
inline unsigned __brev(unsigned bits) { return __brevll(bits) >> 32; }

inline unsigned __fns(unsigned bits, unsigned base, int offset) {
  if (!offset) return bits >> base & 1 ? base : ~0u;
  const int step = offset < 0 ? -1 : 1;
  for (unsigned place = base; place < 32; place += step)
    if (bits >> place & 1 && !(offset -= step)) return place;
  return ~0u;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  const uint64_t bytes = uint64_t(high) << 32 | low;
  unsigned picked = 0;
  for (int i = 0; i < 4; ++i) picked |= (bytes >> 8 * (picks >> 4 * i & 7) & 0xFF) << 8 * i;
  return picked;
}

inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t(high) << 32 | low) << min(shift, 32u) >> 32;
}
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t(high) << 32 | low) >> min(shift, 32u);
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_lc(low, high, shift % 32);
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_rc(low, high, shift % 32);
}

inline int __mul24(int a, int b) { return (a << 8 >> 8) * (b << 8 >> 8); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xFFFFFF) * (b & 0xFFFFFF); }
inline int __mulhi(int a, int b) { return int64_t(a) * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return __int128_t(a) * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return __uint128_t(a) * b >> 64;
}

inline unsigned __sad(int a, int b, unsigned sum) { return sum + (a < b ? b - a : a - b); }
inline unsigned __usad(unsigned a, unsigned b, unsigned sum) { return sum + max(a, b) - min(a, b); }
inline int __rhadd(int a, int b) { return (int64_t(a) + b + 1) >> 1; }
inline unsigned __uhadd(unsigned a, unsigned b) { return (uint64_t(a) + b) >> 1; }
inline unsigned __urhadd(unsigned a, unsigned b) { return (uint64_t(a) + b + 1) >> 1; }
// A template, or it would take the floats that a half's operators give.
template <typename T, typename = std::enable_if_t<std::is_integral_v<T>>>
int __hadd(T a, T b) { return (int64_t(int(a)) + int(b)) >> 1; }

inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }
inline long long llmin(long long a, long long b) { return min(a, b); }
inline long long llmax(long long a, long long b) { return max(a, b); }
inline unsigned long long ullmin(unsigned long long a, unsigned long long b) { return min(a, b); }
inline unsigned long long ullmax(unsigned long long a, unsigned long long b) { return max(a, b); }

#define CUDA_ON_CPU_DOTS(Word, Bytes, Halves)                                                \
  inline Word __dp4a(Bytes a, Bytes b, Word sum) {                                           \
    return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;                              \
  }                                                                                          \
  inline Word __dp2a_lo(Halves a, Bytes b, Word sum) { return sum + a.x * b.x + a.y * b.y; } \
  inline Word __dp2a_hi(Halves a, Bytes b, Word sum) { return sum + a.x * b.z + a.y * b.w; } \
  CUDA_ON_CPU_DOT_OF_WORDS(__dp4a, Word, Bytes, Bytes)                                       \
  CUDA_ON_CPU_DOT_OF_WORDS(__dp2a_lo, Word, Halves, Bytes)                                   \
  CUDA_ON_CPU_DOT_OF_WORDS(__dp2a_hi, Word, Halves, Bytes)
#define CUDA_ON_CPU_DOT_OF_WORDS(name, Word, A, B)                              \
  inline Word name(Word a, Word b, Word sum) {                                  \
    return name(cuda_on_cpu::bit_cast<A>(a), cuda_on_cpu::bit_cast<B>(b), sum); \
  }
CUDA_ON_CPU_DOTS(int, char4, short2)
CUDA_ON_CPU_DOTS(unsigned, uchar4, ushort2)
#undef CUDA_ON_CPU_DOT_OF_WORDS
#undef CUDA_ON_CPU_DOTS

// `result` is of the parts `a` and `b`, whose type ranges from `least` to `most`.
#define CUDA_ON_CPU_SIMD_OF(name, Type, result)                               \
  inline unsigned name(unsigned left, unsigned right) {                       \
    using Part = Type;                                                        \
    constexpr int bits = 8 * sizeof(Part), ones = (1 << bits) - 1;            \
    constexpr int most = Part(-1) < 0 ? ones / 2 : ones, least = most - ones; \
    unsigned word = 0;                                                        \
    for (int shift = 0; shift < 32; shift += bits) {                          \
      const int a = Part(left >> shift), b = Part(right >> shift);            \
      word |= unsigned((result) & ones) << shift;                             \
    }                                                                         \
    return word;                                                              \
  }
#define CUDA_ON_CPU_SIMD(name, sign, result)            \
  CUDA_ON_CPU_SIMD_OF(__v##name##2, sign short, result) \
  CUDA_ON_CPU_SIMD_OF(__v##name##4, sign char, result)
#define CUDA_ON_CPU_SIMD_BOTH(name, ending, result) \
  CUDA_ON_CPU_SIMD(name##s##ending, signed, result) \
  CUDA_ON_CPU_SIMD(name##u##ending, unsigned, result)
CUDA_ON_CPU_SIMD(add, unsigned, a + b)
CUDA_ON_CPU_SIMD(sub, unsigned, a - b)
CUDA_ON_CPU_SIMD(avgu, unsigned, (a + b + 1) / 2)
CUDA_ON_CPU_SIMD(cmpeq, unsigned, -(a == b))
CUDA_ON_CPU_SIMD(cmpne, unsigned, -(a != b))
CUDA_ON_CPU_SIMD_BOTH(add, s, min(max(a + b, least), most))
CUDA_ON_CPU_SIMD_BOTH(sub, s, min(max(a - b, least), most))
CUDA_ON_CPU_SIMD_BOTH(absdiff, , abs(a - b))
CUDA_ON_CPU_SIMD_BOTH(min, , min(a, b))
CUDA_ON_CPU_SIMD_BOTH(max, , max(a, b))
CUDA_ON_CPU_SIMD_BOTH(cmplt, , -(a < b))
CUDA_ON_CPU_SIMD_BOTH(cmple, , -(a <= b))
CUDA_ON_CPU_SIMD_BOTH(cmpgt, , -(a > b))
CUDA_ON_CPU_SIMD_BOTH(cmpge, , -(a >= b))
#undef CUDA_ON_CPU_SIMD_BOTH
#undef CUDA_ON_CPU_SIMD
#undef CUDA_ON_CPU_SIMD_OF
