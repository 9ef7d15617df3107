// Makes test data and compares results without moving either off the device.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

using Index = unsigned long long;

// As in input_cases.py and inspector.py.
enum Pattern { BITS, SIGNS, NORMAL, ONE_SIGN };
enum Comparison { SAME_BITS, SAME_WHEN_ROUNDED, WITHIN_BOUND, WITHIN_BOUND_UNLESS_NAN };

struct Format {
  int bytes, precision;  // A precision of 0 is an integer.
};

struct Style {
  Pattern pattern;
  int negated, has_zeros, exponent;
};

// Zeroed before each launch, so that every field can be a sum or a maximum.
struct Report {
  Index wrong, first_wrong_inverted, worst_error_bits;
};

#define FOR_EACH(i, count) \
  for (Index i = Index(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += Index(gridDim.x) * blockDim.x)

__device__ Index load_bits(const void* data, Index i, int bytes) {
  switch (bytes) {
    case 1: return static_cast<const unsigned char*>(data)[i];
    case 2: return static_cast<const unsigned short*>(data)[i];
    case 4: return static_cast<const unsigned*>(data)[i];
    default: return static_cast<const Index*>(data)[i];
  }
}

__device__ void store_bits(void* data, Index i, int bytes, Index bits) {
  switch (bytes) {
    case 1: static_cast<unsigned char*>(data)[i] = bits; break;
    case 2: static_cast<unsigned short*>(data)[i] = bits; break;
    case 4: static_cast<unsigned*>(data)[i] = bits; break;
    default: static_cast<Index*>(data)[i] = bits;
  }
}

__device__ double load_real(const void* data, Index i, Format format) {
  switch (format.precision) {
    case 4: return float(static_cast<const __nv_fp8_e4m3*>(data)[i]);
    case 8: return __bfloat162float(static_cast<const __nv_bfloat16*>(data)[i]);
    case 11: return __half2float(static_cast<const __half*>(data)[i]);
    case 24: return static_cast<const float*>(data)[i];
    default: return static_cast<const double*>(data)[i];
  }
}

__device__ double round_to(Format format, double value) {
  switch (format.precision) {
    case 4: return float(__nv_fp8_e4m3(value));
    case 8: return __bfloat162float(__double2bfloat16(value));
    case 11: return __half2float(__double2half(value));
    case 24: return float(value);
    default: return value;
  }
}

__device__ void store_real(void* data, Index i, Format format, double value) {
  switch (format.precision) {
    case 4: static_cast<__nv_fp8_e4m3*>(data)[i] = __nv_fp8_e4m3(value); break;
    case 8: static_cast<__nv_bfloat16*>(data)[i] = __double2bfloat16(value); break;
    case 11: static_cast<__half*>(data)[i] = __double2half(value); break;
    case 24: static_cast<float*>(data)[i] = value; break;
    default: static_cast<double*>(data)[i] = value;
  }
}

// SplitMix64: the i-th random word needs no state.
__device__ Index random_word(Index seed, Index i) {
  Index word = seed + (i + 1) * 0x9E3779B97F4A7C15;
  word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9;
  word = (word ^ word >> 27) * 0x94D049BB133111EB;
  return word ^ word >> 31;
}

__device__ double random_normal(Index seed, Index i) {
  const double radial = ((random_word(seed, 2 * i) >> 11) + 1) * 0x1p-53;
  const double angular = (random_word(seed, 2 * i + 1) >> 11) * 0x1p-53;
  return sqrt(-2 * log(radial)) * cos(6.283185307179586 * angular);
}

// One thread's findings, added to the report at the end.
struct Tally {
  Index wrong = 0, first_wrong = ~Index(0);
  double worst_error = 0;

  __device__ void count(Index i, bool right) {
    if (!right && !wrong++) first_wrong = i;
  }

  __device__ void submit(Report* report) const {
    if (wrong) {
      atomicAdd(&report->wrong, wrong);
      atomicMax(&report->first_wrong_inverted, ~first_wrong);
    }
    const Index error_bits = __double_as_longlong(worst_error);  // These order as the values do.
    if (error_bits > report->worst_error_bits) atomicMax(&report->worst_error_bits, error_bits);
  }
};

// Half of the elements, and one run of 512 in eight.
__device__ bool is_zero(Index seed, Index i) {
  return random_word(~seed, i) % 2 || random_word(seed + 1, i / 512) % 8 == 0;
}

// The first two places along the axis have the two extremes, and the rest lie between them.
__device__ int exponent_at(Index place, int extreme) {
  const int thousandths = place == 0 ? 1000 : place == 1 ? -1000 : int(random_word(0, place) % 2001) - 1000;
  return extreme * thousandths / 1000;
}

__device__ Index random_bits(Index word, int bytes, Style style) {
  if (style.pattern != ONE_SIGN) return style.negated ? -word : word;
  const Index large = (~Index(0) >> (65 - 8 * bytes)) - word % 8;
  return style.negated ? ~large : large;
}

__device__ double random_real(Index seed, Index i, Pattern pattern) {
  if (pattern == SIGNS) return random_word(seed, i) >> 63 ? 1 : -1;
  if (pattern == ONE_SIGN) return 0.5 + (random_word(seed, i) >> 12) * 0x1p-53;
  return random_normal(seed, i);
}

// The exponent varies along an axis of this stride and extent.
__global__ void fill(void* data, Index count, Format format, Style style, Index seed, Index stride,
                     Index extent) {
  FOR_EACH(i, count) {
    if (style.has_zeros && is_zero(seed, i)) {
      store_bits(data, i, format.bytes, 0);
    } else if (style.pattern == BITS || !format.precision) {
      store_bits(data, i, format.bytes, random_bits(random_word(seed, i), format.bytes, style));
    } else {
      const double value = random_real(seed, i, style.pattern);
      const int exponent = exponent_at(i / stride % extent, style.exponent);
      store_real(data, i, format, ldexp(style.negated ? -value : value, exponent));
    }
  }
}

// `want` has the format of `got` for SAME_BITS, and is float64 otherwise. NaN in `got` fails.
__global__ void compare(Report* report, const void* got, const void* want, Index count,
                        Format format, Comparison comparison, double relative, double absolute,
                        double slack) {
  Tally tally;
  FOR_EACH(i, count) {
    if (comparison == SAME_BITS) {
      tally.count(i, load_bits(got, i, format.bytes) == load_bits(want, i, format.bytes));
      continue;
    }
    const double value = load_real(got, i, format), exact = static_cast<const double*>(want)[i];
    if (comparison == WITHIN_BOUND_UNLESS_NAN && exact != exact) continue;
    // No answer is better than the rounded one, even where it overflows or underflows.
    if (value == round_to(format, exact)) continue;
    if (comparison == SAME_WHEN_ROUNDED && round_to(format, exact - slack) <= value &&
        value <= round_to(format, exact + slack))
      continue;
    const double error = fabs(value - exact) / (absolute + relative * fabs(exact));
    tally.count(i, comparison != SAME_WHEN_ROUNDED && error <= 1);
    if (error > tally.worst_error) tally.worst_error = error;
  }
  tally.submit(report);
}

__global__ void find_other_bytes(Report* report, const unsigned char* data, Index count, int byte) {
  Tally tally;
  FOR_EACH(i, count) tally.count(i, data[i] == byte);
  tally.submit(report);
}

__global__ void gather(void* picked, const void* data, const Index* indices, Index count, int bytes) {
  FOR_EACH(i, count) store_bits(picked, i, bytes, load_bits(data, indices[i], bytes));
}

// A batch of matrices, with its strides in elements.
struct Matrices {
  void* data;
  Index rows, cols, batch_stride, pitch;

  __device__ Index place(Index i) const {
    return i / cols / rows * batch_stride + i / cols % rows * pitch + i % cols;
  }
};

__global__ void copy_elements(Matrices to, Matrices from, Index count, int bytes) {
  FOR_EACH(i, count) store_bits(to.data, to.place(i), bytes, load_bits(from.data, from.place(i), bytes));
}

__global__ void set_elements(Matrices to, Index count, int bytes, int byte) {
  FOR_EACH(i, count) store_bits(to.data, to.place(i), bytes, ~Index(0) / 0xFF * byte);
}

// An ordinary small kernel, like those that a model runs between its matmuls. It does what
// PyTorch's `x += 1` does on 4096 floats, with the same grid.
__global__ void spacer(float4* values) {
  values += 2 * blockIdx.x * blockDim.x + threadIdx.x;
  const float4 x = values[0], y = values[blockDim.x];
  values[0] = {x.x + 1, x.y + 1, x.z + 1, x.w + 1};
  values[blockDim.x] = {y.x + 1, y.y + 1, y.z + 1, y.w + 1};
}
