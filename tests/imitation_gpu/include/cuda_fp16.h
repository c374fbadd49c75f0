// As much of CUDA's half precision as CuPy's float16 is built on.
#pragma once

struct __half_raw {
    unsigned short x;
};

struct half {
    _Float16 value;
    half() = default;
    half(float number) : value(number) {}
    template <class Number> explicit half(Number number) : value(number) {}
    explicit half(const __half_raw& raw) : value(same_bits<_Float16>(raw.x)) {}
    operator float() const { return value; }
    operator __half_raw() const { return {same_bits<unsigned short>(value)}; }
};

inline unsigned short __half_as_ushort(half number) { return __half_raw(number).x; }
inline half __ushort_as_half(unsigned short bits) { return half(__half_raw{bits}); }
