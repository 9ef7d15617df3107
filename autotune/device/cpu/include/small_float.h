// A 16-bit floating-point type in software. Arithmetic on it happens in float.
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
  SmallFloat& operator*=(float other) { return *this = float(*this) * other; }
};

}  // namespace cuda_on_cpu
