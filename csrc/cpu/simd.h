// The vector type. It is as wide as the instruction set that the file is compiled for.
#pragma once

#include <utility>

#include "geometry/box.h"
#include "geometry/storage.h"

#if defined(__SSE2__)
// GCC 12 warns of its own AVX-512 intrinsics.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

#if defined(__AVX512F__)
#define RCNN_VECTOR_BYTES 64
#define RCNN_X86(name) _mm512_##name
#elif defined(__AVX2__)
#define RCNN_VECTOR_BYTES 32
#define RCNN_X86(name) _mm256_##name
#else
#define RCNN_VECTOR_BYTES 16
#if defined(__SSE2__)
#define RCNN_X86(name) _mm_##name
#endif
#endif

namespace rcnn {

template <class T, int kSize>
struct RawVector {
  typedef T Type __attribute__((vector_size(kSize * sizeof(T))));
};

template <class T>
struct Vec {
  using Scalar = T;
  static constexpr int kSize = RCNN_VECTOR_BYTES / sizeof(T);
  // A vector of S with as many lanes.
  template <class S>
  using Like = typename RawVector<S, kSize>::Type;
  using Raw = Like<T>;
  using Mask = Vec<Signed<T>>;

  Raw raw;

  Vec() = default;
  RCNN_INLINE Vec(Raw raw) : raw(raw) {}
  RCNN_INLINE explicit Vec(T value) : raw(value - Raw{}) {}
  RCNN_INLINE T operator[](int lane) const { return raw[lane]; }

  // Loads and stores convert from and to the storage type S.
  template <class S>
  static RCNN_INLINE Vec load(const S* from) {
    if constexpr (std::is_same_v<S, BFloat16>) {
      return Raw(__builtin_convertvector(read<uint16_t>(from), Like<uint32_t>) << 16);
    } else if constexpr (std::is_same_v<S, Float16>) {
#if RCNN_VECTOR_BYTES > 16
      using Halves = typename RawVector<long long, kSize / 4>::Type;
      return RCNN_X86(cvtph_ps)(Halves(read<uint16_t>(from)));
#else
      return Raw{T(from[0]), T(from[1]), T(from[2]), T(from[3])};
#endif
    } else {
      return __builtin_convertvector(read<S>(from), Raw);
    }
  }
  template <class S>
  RCNN_INLINE void store(S* to) const {
    if constexpr (std::is_same_v<S, BFloat16>) {
      const auto wide = Like<uint32_t>(raw);
      const auto rounded = (wide + 0x7fff + ((wide >> 16) & 1)) >> 16;
      write(to, __builtin_convertvector(raw == raw ? rounded : 0x7fc0, Like<uint16_t>));
    } else if constexpr (std::is_same_v<S, Float16>) {
#if RCNN_VECTOR_BYTES > 16
      write(to, RCNN_X86(cvtps_ph)(raw, _MM_FROUND_TO_NEAREST_INT));
#else
      for (int i = 0; i < kSize; ++i) to[i] = S(raw[i]);
#endif
    } else {
      write(to, __builtin_convertvector(raw, Like<S>));
    }
  }

  // The first `count` lanes, which may be none or more than there are. The others load as 0.
  static RCNN_INLINE Vec load(const T* from, int64_t count) {
    if (count >= kSize) return load(from);
#if RCNN_VECTOR_BYTES == 64
    return Raw(_mm512_maskz_loadu_epi32(first_words(count), from));
#elif RCNN_VECTOR_BYTES == 32
    return Raw(_mm256_maskload_ps(reinterpret_cast<const float*>(from), first_words(count)));
#else
    Raw part{};
    for (int i = 0; i < count; ++i) part[i] = from[i];
    return part;
#endif
  }
  RCNN_INLINE void store(T* to, int64_t count) const {
    if (count >= kSize) return store(to);
#if RCNN_VECTOR_BYTES == 64
    _mm512_mask_storeu_epi32(to, first_words(count), __m512i(raw));
#elif RCNN_VECTOR_BYTES == 32
    _mm256_maskstore_ps(reinterpret_cast<float*>(to), first_words(count), __m256(raw));
#else
    for (int i = 0; i < count; ++i) to[i] = raw[i];
#endif
  }

  friend RCNN_INLINE Vec operator+(Vec a, Vec b) { return a.raw + b.raw; }
  friend RCNN_INLINE Vec operator-(Vec a, Vec b) { return a.raw - b.raw; }
  friend RCNN_INLINE Vec operator*(Vec a, Vec b) { return a.raw * b.raw; }
  friend RCNN_INLINE Vec operator/(Vec a, Vec b) { return a.raw / b.raw; }
  friend RCNN_INLINE Vec operator&(Vec a, Vec b) { return a.raw & b.raw; }
  friend RCNN_INLINE Vec operator|(Vec a, Vec b) { return a.raw | b.raw; }
  friend RCNN_INLINE Vec operator<<(Vec a, int n) { return a.raw << n; }
  friend RCNN_INLINE Vec operator>>(Vec a, int n) { return a.raw >> n; }
  friend RCNN_INLINE Vec operator-(Vec a) { return -a.raw; }
  friend RCNN_INLINE Mask operator<(Vec a, Vec b) { return as_mask(a.raw < b.raw); }
  friend RCNN_INLINE Mask operator>(Vec a, Vec b) { return as_mask(a.raw > b.raw); }
  friend RCNN_INLINE Mask operator>=(Vec a, Vec b) { return as_mask(a.raw >= b.raw); }
  friend RCNN_INLINE Mask operator==(Vec a, Vec b) { return as_mask(a.raw == b.raw); }
  friend RCNN_INLINE Mask operator!=(Vec a, Vec b) { return as_mask(a.raw != b.raw); }
  friend RCNN_INLINE Vec select(Mask condition, Vec yes, Vec no) {
    return condition.raw ? yes.raw : no.raw;
  }
  friend RCNN_INLINE Vec<Unsigned<T>> to_bits(Vec a) { return Like<Unsigned<T>>(a.raw); }

 private:
  template <class R>
  static RCNN_INLINE Mask as_mask(R comparison) {
    return typename Mask::Raw(comparison);
  }
  template <class S>
  static RCNN_INLINE Like<S> read(const void* from) {
    Like<S> value;
    memcpy(&value, from, sizeof(value));
    return value;
  }
  template <class R>
  static RCNN_INLINE void write(void* to, R value) {
    memcpy(to, &value, sizeof(value));
  }
  // The mask of `count` lanes, as the instructions on 32-bit words want it.
  static RCNN_INLINE auto first_words(int64_t count) {
    const int words = at_least<int64_t>(count, 0) * (sizeof(T) / 4);
#if RCNN_VECTOR_BYTES == 32
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(words), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
#else
    return (1u << words) - 1;
#endif
  }
};

// Compilers do not find these instructions from the generic forms.
#ifdef RCNN_X86
RCNN_INLINE Vec<float> min(Vec<float> a, Vec<float> b) { return RCNN_X86(min_ps)(a.raw, b.raw); }
RCNN_INLINE Vec<float> max(Vec<float> a, Vec<float> b) { return RCNN_X86(max_ps)(a.raw, b.raw); }
RCNN_INLINE Vec<double> min(Vec<double> a, Vec<double> b) { return RCNN_X86(min_pd)(a.raw, b.raw); }
RCNN_INLINE Vec<double> max(Vec<double> a, Vec<double> b) { return RCNN_X86(max_pd)(a.raw, b.raw); }
#endif

// a * b + c, fused where the machine can. Box arithmetic never uses it, to keep its bits portable.
template <class F>
RCNN_INLINE F multiply_add(F a, F b, F c) {
  return a * b + c;
}
#ifdef __FMA__
RCNN_INLINE float multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
RCNN_INLINE Vec<float> multiply_add(Vec<float> a, Vec<float> b, Vec<float> c) {
  return RCNN_X86(fmadd_ps)(a.raw, b.raw, c.raw);
}
#endif

// A bit for each lane where the mask is set.
template <class I>
RCNN_INLINE uint32_t lane_bits(Vec<I> mask) {
#if RCNN_VECTOR_BYTES == 64
  const auto raw = __m512i(mask.raw);
  return sizeof(I) == 4 ? _mm512_movepi32_mask(raw) : _mm512_movepi64_mask(raw);
#elif defined(RCNN_X86)
  return sizeof(I) == 4 ? RCNN_X86(movemask_ps)(Vec<float>::Raw(mask.raw))
                        : RCNN_X86(movemask_pd)(Vec<double>::Raw(mask.raw));
#else
  uint32_t bits = 0;
  RCNN_UNROLL
  for (int i = 0; i < Vec<I>::kSize; ++i) bits |= uint32_t(mask[i]) & (1u << i);
  return bits;
#endif
}

template <class I>
RCNN_INLINE bool any(Vec<I> mask) {
  return lane_bits(mask) != 0;
}

// The bits of the first `count` lanes.
RCNN_INLINE uint32_t first_lanes(int64_t count) { return (1u << at_most<int64_t>(count, 16)) - 1; }

template <class Visit>
RCNN_INLINE void for_each_bit(uint32_t bits, Visit visit) {
  for (; bits; bits &= bits - 1) visit(__builtin_ctz(bits));
}

}  // namespace rcnn
