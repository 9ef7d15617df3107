// A 16-bit floating-point type in software, and a pair of them. A scalar's operators give floats.
#pragma once

namespace cuda_on_cpu {

template <int FRACTION_BITS>
class SmallFloat {
  static constexpr int SIGN = 0x8000, ONE = 1 << FRACTION_BITS, INFINITE = SIGN - ONE;
  static constexpr int BIAS = (1 << (14 - FRACTION_BITS)) - 1;
  unsigned short bits;

 public:
  SmallFloat() = default;

  SmallFloat(double value) {
    const double size = fabs(value);
    int magnitude = isnan(value) ? SIGN - 1 : isinf(value) ? INFINITE : 0;
    if (isfinite(value) && size > 0) {
      // Rounding up may carry into the exponent, and on into infinity, as it should.
      const int exponent = max(ilogb(size), 1 - BIAS);
      const int significand = nearbyint(ldexp(size, FRACTION_BITS - exponent));
      magnitude = min((exponent + BIAS - 1) * ONE + significand, INFINITE);
    }
    bits = (signbit(value) ? SIGN : 0) | magnitude;
  }

  operator float() const {
    // Lined up with a float's fields, the bits are the value but for the exponent's bias.
    const unsigned magnitude = bits & (SIGN - 1), fields = magnitude << (23 - FRACTION_BITS);
    const float size = magnitude >= INFINITE
                           ? bit_cast<float>(fields | 0x7F800000)
                           : bit_cast<float>(fields) * bit_cast<float>((254 - BIAS) << 23);
    return bits & SIGN ? -size : size;
  }

  SmallFloat& operator+=(float other) { return *this = float(*this) + other; }
  SmallFloat& operator-=(float other) { return *this = float(*this) - other; }
  SmallFloat& operator*=(float other) { return *this = float(*this) * other; }
  SmallFloat& operator/=(float other) { return *this = float(*this) / other; }

  static SmallFloat rounded(double value, int mode) {
    SmallFloat result = value;
    const bool outwards = mode == (signbit(value) ? FE_DOWNWARD : FE_UPWARD);
    const double excess = fabs(float(result)) - fabs(value);
    if (mode != FE_TONEAREST) result.bits += outwards ? excess < 0 : -(excess > 0);
    return result;
  }

  // An inexact sum is made odd, so that rounding it again cannot mistake it for a tie.
  static SmallFloat fused(double a, double b, double c) {
    const double product = a * b, sum = product + c, of_c = sum - product;
    const double lost = (product - (sum - of_c)) + (c - of_c);
    const bool is_settled = !isfinite(sum) || lost == 0 || bit_cast<uint64_t>(sum) & 1;
    return is_settled ? sum : nextafter(sum, lost * HUGE_VAL);
  }
};

template <typename Small>
struct alignas(4) SmallPair {
  Small x, y;

  SmallPair() = default;
  SmallPair(Small x, Small y) : x(x), y(y) {}

#define CUDA_ON_CPU_OPERATOR(op)                                                              \
  friend SmallPair operator op(SmallPair a, SmallPair b) { return {a.x op b.x, a.y op b.y}; } \
  SmallPair& operator op##=(SmallPair other) { return *this = *this op other; }
  CUDA_ON_CPU_OPERATOR(+)
  CUDA_ON_CPU_OPERATOR(-)
  CUDA_ON_CPU_OPERATOR(*)
  CUDA_ON_CPU_OPERATOR(/)
#undef CUDA_ON_CPU_OPERATOR
#define CUDA_ON_CPU_COMPARISON(op) \
  friend bool operator op(SmallPair a, SmallPair b) { return a.x op b.x && a.y op b.y; }
  CUDA_ON_CPU_COMPARISON(==)
  CUDA_ON_CPU_COMPARISON(!=)
  CUDA_ON_CPU_COMPARISON(<)
  CUDA_ON_CPU_COMPARISON(<=)
  CUDA_ON_CPU_COMPARISON(>)
  CUDA_ON_CPU_COMPARISON(>=)
#undef CUDA_ON_CPU_COMPARISON
  SmallPair operator-() const { return {-x, -y}; }
};

}  // namespace cuda_on_cpu
