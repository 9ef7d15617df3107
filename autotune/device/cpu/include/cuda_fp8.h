#pragma once

// Four exponent bits and three fraction bits. It has no infinity: what is too large becomes 448.
class __nv_fp8_e4m3 {
  static constexpr int SIGN = 0x80, NOT_A_NUMBER = 0x7F, ONE = 8, LEAST_EXPONENT = -6;
  unsigned char bits;

 public:
  __nv_fp8_e4m3() = default;

  explicit __nv_fp8_e4m3(double value) {
    const double size = fmin(fabs(value), 448);
    const int exponent = max(ilogb(size), LEAST_EXPONENT);
    const int magnitude = (exponent - LEAST_EXPONENT) * ONE + nearbyint(ldexp(size, 3 - exponent));
    bits = isnan(value) ? NOT_A_NUMBER : (signbit(value) ? SIGN : 0) | magnitude;
  }

  explicit operator float() const {
    const int magnitude = bits % SIGN, doublings = max(magnitude / ONE - 1, 0);
    const float size = (magnitude - doublings * ONE) * (0x1p-9f * (1 << doublings));
    return magnitude == NOT_A_NUMBER ? NAN : bits & SIGN ? -size : size;
  }
};
