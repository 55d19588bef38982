// The primitives of formulas, with the same meaning as the CPU's loops.

// A prologue and an epilogue each bring them.
#ifndef HAS_PRIMITIVES
#define HAS_PRIMITIVES

namespace primitive {

// Signed overflow is undefined in C++, so integers wrap in an unsigned type.
template <class T> using Wrapping = Conditional<is_float<T>, T, Conditional<sizeof(T) == 8, u64, u32>>;

template <class T> T add(T a, T b) { return T(Wrapping<T>(a) + Wrapping<T>(b)); }
template <class T> T sub(T a, T b) { return T(Wrapping<T>(a) - Wrapping<T>(b)); }
template <class T> T mul(T a, T b) { return T(Wrapping<T>(a) * Wrapping<T>(b)); }
template <class T> T neg(T x) { return T(-Wrapping<T>(x)); }
template <class T> T max(T a, T b) { return a > b || a != a ? a : b; }
template <class T> T min(T a, T b) { return a < b || a != a ? a : b; }
template <class T> T bit_and(T a, T b) { return a & b; }
template <class T> T bit_or(T a, T b) { return a | b; }
template <class T> T bit_xor(T a, T b) { return a ^ b; }
template <class T> T shift_left(T a, T b) { return u64(b) < 8 * sizeof(T) ? T(Wrapping<T>(a) << b) : T(0); }
template <class T> T shift_right(T a, T b) { return u64(b) < 8 * sizeof(T) ? T(a >> b) : a < T(0) ? T(-1) : T(0); }
template <class T> bool equal(T a, T b) { return a == b; }
template <class T> bool less(T a, T b) { return a < b; }
template <class T> bool less_equal(T a, T b) { return a <= b; }
template <class T> T select(bool condition, T a, T b) { return condition ? a : b; }

template <class T> T abs(T x) {
    if constexpr (is_float<T>) return ::fabs(x);
    else return x < T(0) ? neg(x) : x;
}

template <class T> T round(T x) { return ::rint(x); }
template <class T> T div(T a, T b) { return a / b; }
template <class T> T rem(T a, T b) { return ::fmod(a, b); }
template <class T> T pow(T a, T b) { return ::pow(a, b); }
template <class T> T atan2(T a, T b) { return ::atan2(a, b); }

#define FROM_LIBRARY(name) template <class T> T name(T x) { return ::name(x); }
FROM_LIBRARY(floor) FROM_LIBRARY(ceil) FROM_LIBRARY(sqrt)
FROM_LIBRARY(exp) FROM_LIBRARY(expm1) FROM_LIBRARY(log) FROM_LIBRARY(log1p)
FROM_LIBRARY(sin) FROM_LIBRARY(cos) FROM_LIBRARY(tan) FROM_LIBRARY(asin) FROM_LIBRARY(acos) FROM_LIBRARY(atan)
FROM_LIBRARY(sinh) FROM_LIBRARY(cosh) FROM_LIBRARY(tanh) FROM_LIBRARY(asinh) FROM_LIBRARY(acosh) FROM_LIBRARY(atanh)
FROM_LIBRARY(erf) FROM_LIBRARY(erfc)

inline f64 normal_cdf(f64 x) { return 0.5 * ::erfc(x * -0.70710678118654752); }

// The polynomial is that of the CPU's math.rs. Past its range it falls without end, so the tail stays negligible.
inline f32 normal_cdf(f32 x) {
    constexpr f32 LOG_TAIL[] = {-2.3574898e-6f, 3.3898395e-5f, -0.0001614205f, -0.00019326033f, 0.007131784f, -0.052539267f, -0.45919567f, -1.1511064f, -1.0f};
    f32 exponent = LOG_TAIL[0], tail;
#pragma unroll
    for (int term = 1; term < 9; ++term) exponent = ::fma(exponent, ::fabs(x), LOG_TAIL[term]);
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(tail) : "f"(exponent));
    return x < 0 ? tail : 1 - tail;
}

template <class T> bool is_minus_one(T x) { return T(-1) < T(0) && x == T(-1); }

template <class T> T div(T a, T b, const Fault& fault) {
    if (b != T(0)) return is_minus_one(b) ? neg(a) : T(a / b);
    fault.raise("integer division by zero");
    return T(0);
}

template <class T> T rem(T a, T b, const Fault& fault) { return sub(a, mul(div(a, b, fault), b)); }

template <class T> T pow(T base, T exponent, const Fault& fault) {
    if (exponent < T(0)) {
        base = div(T(1), base, fault);
        if (base == T(0)) return base;
        exponent &= T(1);
    }
    T result = T(1);
    for (; exponent != T(0); exponent >>= 1, base = mul(base, base))
        if (exponent & T(1)) result = mul(result, base);
    return result;
}

}  // namespace primitive

// Its error is far below the rounding of a half, and it takes a fifth of the instructions.
__forceinline__ f32 sigmoid_for_halves(f32 x) {
    f32 result;
    asm("{ ex2.approx.ftz.f32 %0, %1; add.f32 %0, %0, 1.0; rcp.approx.ftz.f32 %0, %0; }" : "=f"(result) : "f"(x * -1.44269504f));
    return result;
}

// Takes the place of `Fault` in kernels whose formula cannot fail, to keep their parameters small.
struct NoFault { u64 unused; };

template <class T> T from_low_bytes(u64 word) {
    if constexpr (is_same<T, f64>) return __longlong_as_double(i64(word));
    else if constexpr (is_same<T, f32>) return __uint_as_float(u32(word));
    else return T(word);
}

// A pack of consecutive elements, or of one element repeated. A choice at run time would make each load wait for the last.
template <int LANES, bool IS_REPEATED, class T> __forceinline__ Pack<T, LANES> load_or_repeat(const T* first) {
    if constexpr (!IS_REPEATED) return load<LANES>(first);
    Pack<T, LANES> pack;
    const T value = *first;
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) pack[lane] = value;
    return pack;
}

#endif
