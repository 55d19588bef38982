// The gamma function and its relatives. `zeta.rs` and `incomplete.rs` explain each step.

enum Function { LGAMMA, DIGAMMA, POLYGAMMA, ZETA, IGAMMA, IGAMMAC, BETAINC };

constexpr f64 PI = 3.141592653589793, TAU = 2 * PI, EULER_GAMMA = 0.5772156649015329;
constexpr f64 EPSILON = 2.220446049250313e-16, SMALLEST_NORMAL = 2.2250738585072014e-308;
constexpr f64 ASYMPTOTIC = 10, LARGE = 1000;
constexpr int MOST_TERMS = 1000;

inline f64 not_a_number() { return __longlong_as_double(0x7ff8000000000000ll); }

template <int COUNT> __forceinline__ f64 polynomial(const f64 (&coefficients)[COUNT], f64 x) {
    f64 sum = 0;
#pragma unroll
    for (int k = COUNT - 1; k >= 0; --k) sum = sum * x + coefficients[k];
    return sum;
}

inline f64 digamma(f64 x) {
    constexpr f64 SERIES[] = {1. / 12, -1. / 120, 1. / 252, -1. / 240, 1. / 132, -691. / 32760, 1. / 12};
    if (x == 0) return -1 / x;
    f64 w = x, reflection = 0;
    if (x < 0) {
        const f64 fraction = x - round(x);
        if (fraction == 0) return not_a_number();
        w = 1 - x, reflection = PI * cospi(fraction) / sinpi(fraction);
    }
    f64 numerator = 0, denominator = 1;
    for (; w < ASYMPTOTIC; w += 1) numerator = numerator * w + denominator, denominator *= w;
    const f64 inverse = 1 / w, inverse_square = inverse * inverse;
    const f64 series = 0.5 * inverse + inverse_square * polynomial(SERIES, inverse_square);
    return log(w) - series - numerator / denominator - reflection;
}

inline f64 inverse_power(f64 base, f64 exponent) {
    if (exponent > 16 || exponent != floor(exponent)) return pow(base, -exponent);
    f64 result = 1, square = 1 / base;
    for (int bits = int(exponent); bits != 0; bits >>= 1, square *= square)
        if (bits & 1) result *= square;
    return result;
}

__noinline__ f64 sum_of_powers(f64 s, f64 q, f64 unit) {
    constexpr f64 EULER_MACLAURIN[] = {
        8.333333333333333e-2, -1.388888888888889e-3, 3.306878306878307e-5, -8.267195767195768e-7, 2.08767569878681e-8,
        -5.284190138687493e-10, 1.3382536530684679e-11, -3.3896802963225827e-13, 8.586062056277845e-15, -2.174868698558062e-16,
    };
    const f64 integral = 1 / (s - 1), per_unit = 1 / unit;
    f64 sum = 0, w = q;
    while (w < ASYMPTOTIC + s) {
        const f64 term = inverse_power(w * per_unit, s);
        sum += term;
        if (term * (1 + w * integral) <= 0.25 * EPSILON * sum) return sum;
        w += 1;
        const f64 ratio = (s + 10) / (TAU * w), cube = ratio * ratio * ratio, seventh = cube * cube * ratio;
        if (term * seventh * seventh * seventh <= EPSILON * sum) break;
    }
    const f64 inverse = 1 / w;
    f64 rest = integral + 0.5 * inverse, factor = s * inverse * inverse, next = s + 1;
#pragma unroll
    for (int k = 0; k < 10; ++k, next += 2) {
        rest += EULER_MACLAURIN[k] * factor;
        factor *= next * inverse * ((next + 1) * inverse);
    }
    return sum + inverse_power(w * per_unit, s - 1) * unit * rest;
}

inline bool is_even(f64 whole) { return 0.5 * whole == floor(0.5 * whole); }

inline f64 scaled_zeta(f64 s, f64 q, f64 unit) {
    if (q > 0) return sum_of_powers(s, q, unit);
    if (q == floor(q)) return infinity<f64>();
    if (isnan(q) || s != floor(s) || isinf(s)) return not_a_number();
    const f64 sign = is_even(s) ? 1 : -1;
    const f64 both_ways = sum_of_powers(s, q - floor(q), unit) + sign * sum_of_powers(s, ceil(q) - q, unit);
    return both_ways - sign * sum_of_powers(s, 1 - q, unit);
}

inline f64 zeta(f64 s, f64 q) {
    return s > 1 ? scaled_zeta(s, q, 1) : s == 1 && !isnan(q) ? infinity<f64>() : not_a_number();
}

inline f64 polygamma(f64 n, f64 x) {
    if (n == 0) return digamma(x);
    if (n < 0 || n != floor(n) || isinf(n)) return not_a_number();
    f64 factor = is_even(n) ? -1 : 1;
    if (n > 20) return factor * scaled_zeta(n + 1, x, exp(lgamma(n + 1) / (n + 1)));
    for (f64 k = 2; k <= n; k += 1) factor *= k;
    return factor * scaled_zeta(n + 1, x, 1);
}

struct Tails { f64 lower, upper; };
inline Tails below(f64 lower) { return {lower, 1 - lower}; }
inline Tails above(f64 upper) { return {1 - upper, upper}; }

__noinline__ f64 log1pmx(f64 u) {
    if (fabs(u) >= 0.5) return log1p(u) - u;
    const f64 w = u / (2 + u);
    f64 sum = -u * w, power = 2 * w;
#pragma unroll
    for (int odd = 3; odd < 40; odd += 2) {
        power *= w * w;
        if (fabs(power) <= EPSILON * fabs(sum)) break;
        sum += power * (1. / odd);
    }
    return sum;
}

__noinline__ f64 log_ratio(f64 a, f64 m, f64 excess) {
    if (fabs(excess) < 0.5 * a) return a * log1pmx(excess / a);
    const f64 ratio = m / a;
    return a * (ratio >= SMALLEST_NORMAL && !isinf(ratio) ? log(ratio) : log(m) - log(a)) - excess;
}

__noinline__ f64 stirling_error(f64 a) {
    constexpr f64 SERIES[] = {1. / 12, -1. / 360, 1. / 1260, -1. / 1680, 1. / 1188, -691. / 360360, 1. / 156};
    constexpr f64 HALF_LOG_TAU = 0.9189385332046728;
    if (a < 10) return lgamma(a) - (a - 0.5) * log(a) + a - HALF_LOG_TAU;
    return polynomial(SERIES, 1 / (a * a)) / a;
}

struct Factor { f64 power, rate; };

inline f64 integrate_tail(f64 slope, Factor first, Factor second) {
    constexpr f64 STEP = 0.125;
    const f64 width = 1 / (fabs(slope) + hypot(sqrt(first.power) * first.rate, sqrt(second.power) * second.rate));
    f64 sum = 0;
#pragma unroll 1
    for (int node = -30; node <= 31; ++node) {
        const f64 u = node * STEP, decay = exp(-u), t = width * exp(u - decay);
        if (t * first.rate <= -1 || t * second.rate <= -1) continue;
        const f64 bend = first.power * log1pmx(t * first.rate) + second.power * log1pmx(t * second.rate);
        sum += t * (1 + decay) * exp(bend - slope * t);
    }
    return sum * STEP;
}

struct Terms { f64 a, b; };

template <class TermsOf> __forceinline__ f64 continued_fraction(f64 first, TermsOf terms_of) {
    f64 value = first, forward = first, backward = 0;
#pragma unroll 1
    for (int m = 1; m < MOST_TERMS; ++m) {
        const Terms terms = terms_of(f64(m));
        forward = terms.b + terms.a / forward, backward = 1 / (terms.b + terms.a * backward);
        value *= forward * backward;
        if (fabs(forward * backward - 1) <= EPSILON) break;
    }
    return 1 / value;
}

inline f64 upper_tail_for_small_a(f64 a, f64 x) {
    f64 leading = a * (log(x) + EULER_GAMMA), power = -a, sum = 0, term = 1;
#pragma unroll 1
    for (int k = 2; k <= 8; ++k) power *= -a, leading -= sum_of_powers(k, 1, 1) * power / k;
#pragma unroll 1
    for (int k = 1; k <= 20; ++k) term *= -x / k, sum += term / (a + k);
    return -expm1(leading) - exp(leading) * a * sum;
}

inline Tails gamma_tails(f64 a, f64 x) {
    if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || isinf(a)))) return below(not_a_number());
    if (x == 0 || isinf(a)) return below(0);
    if (a == 0 || isinf(x)) return above(0);
    if (a < 0.01 && x < a + 1) return above(upper_tail_for_small_a(a, x));
    const f64 scale = sqrt(a / TAU) * exp(log_ratio(a, x, x - a) - stirling_error(a));
    const bool is_above = x - a >= 1;
    f64 tail;
    if (scale == 0) {
        tail = 0;
    } else if (a >= LARGE) {
        const f64 way = is_above ? 1 : -1;
        tail = scale / x * integrate_tail(way * (x - a + 1) / x, {a - 1, way / x}, {0, 0});
    } else if (is_above) {
        tail = scale * continued_fraction(x - a + 1, [&](f64 m) { return Terms{m * (a - m), x - a + 1 + 2 * m}; });
    } else {
        f64 sum = 1, term = 1;
#pragma unroll 1
        for (int k = 1; k < MOST_TERMS && term > 0.25 * EPSILON * sum; ++k) term *= x / (a + k), sum += term;
        tail = scale / a * sum;
    }
    return is_above ? above(tail) : below(tail);
}

inline f64 beta_tail(f64 a, f64 b, f64 x, f64 y, f64 shortfall) {
    const f64 total = a + b;
    const f64 exponent = log_ratio(a, total * x, -shortfall) + log_ratio(b, total * y, shortfall);
    const f64 correction = stirling_error(total) - stirling_error(a) - stirling_error(b);
    const f64 scale = sqrt(a / total * b / TAU) * exp(exponent + correction);
    if (scale == 0) return 0;
    if (fmin(a, b) >= LARGE)
        return scale / (x * y) * integrate_tail((shortfall + x - y) / (x * y), {a - 1, -1 / x}, {b - 1, 1 / y});
    return scale * continued_fraction(a / (a + 1) * (shortfall + 1), [&](f64 m) {
        const f64 middle = a + (2 * m - 1), shared = m * ((b - m) * x) / middle;
        return Terms{(a + (m - 1)) / middle * ((total + (m - 1)) * x) * shared,
                     m + shared + (a + m) / (middle + 2) * (shortfall + 1 + m * (1 + y))};
    });
}

inline f64 betainc(f64 a, f64 b, f64 x) {
    if (!(a > 0 && b > 0 && x >= 0 && x <= 1) || isinf(fmin(a, b))) return not_a_number();
    if (x == 0 || x == 1) return fabs(x);
    if (isinf(a) || isinf(b)) return a < b ? 1 : 0;
    const f64 y = 1 - x, bx = __dmul_rn(b, x);
    const f64 shortfall = fma(a, y, -bx) - fma(b, x, -bx) + a * (1 - y - x);
    const bool is_below = shortfall >= x - y;
    const f64 tail = beta_tail(is_below ? a : b, is_below ? b : a, is_below ? x : y, is_below ? y : x, is_below ? shortfall : -shortfall);
    return is_below ? tail : 1 - tail;
}

// An input's step is 0 if it has one element, and otherwise 1.
template <class T, int FUNCTION>
__global__ void special(const T* __restrict__ first, i64 first_step, const T* __restrict__ second, i64 second_step,
                        const T* __restrict__ third, i64 third_step, T* __restrict__ output, i64 count) {
    constexpr int EACH = FUNCTION <= DIGAMMA ? 4 : 1;
    const i64 start = i64(blockIdx.x) * blockDim.x * EACH + threadIdx.x;
    Wide<T> loaded[EACH];
#pragma unroll
    for (int k = 0; k < EACH; ++k) {
        const i64 at = start + k * blockDim.x;
        loaded[k] = at < count ? widen(first[at * first_step]) : 1;
    }
#pragma unroll
    for (int k = 0; k < EACH; ++k) {
        const i64 at = start + k * blockDim.x;
        if (at >= count) return;
        const f64 a = loaded[k], b = FUNCTION > DIGAMMA ? widen(second[at * second_step]) : 0;
        Wide<T> y;
        if constexpr (FUNCTION == LGAMMA) y = lgamma(loaded[k]);
        else if constexpr (FUNCTION == DIGAMMA) y = digamma(a);
        else if constexpr (FUNCTION == POLYGAMMA) y = polygamma(a, b);
        else if constexpr (FUNCTION == ZETA) y = zeta(a, b);
        else if constexpr (FUNCTION == IGAMMA) y = gamma_tails(a, b).lower;
        else if constexpr (FUNCTION == IGAMMAC) y = gamma_tails(a, b).upper;
        else y = betainc(a, b, widen(third[at * third_step]));
        output[at] = narrow<T>(y);
    }
}
