// `variates.rs` has the same steps, and explains them.

constexpr int GAMMA = 0;
constexpr f64 LARGEST_SEARCHED_MEAN = 10, LARGEST_SUMMED_SHAPE = 1e4;

struct Attempts {
    u64 seed, block;

    __forceinline__ Pack<f64, 4> next() {
        const Pack<u32, 4> words = philox(seed, block);
        block += 1ull << 48;
        Pack<f64, 4> fractions;
#pragma unroll
        for (int lane = 0; lane < 4; ++lane) fractions[lane] = (f64(words[lane]) + 0.5) * (1.0 / 4294967296.0);
        return fractions;
    }
};

__forceinline__ f64 gamma_variate(f64 shape, Attempts attempts) {
    const f64 d = (shape < 1 ? shape + 1 : shape) - 1.0 / 3, c = 1 / sqrt(9 * d);
    for (;;) {
        const Pack<f64, 4> u = attempts.next();
        const f64 z = sqrt(-2 * log(u[0])) * cospi(2 * u[1]), root = 1 + c * z, cube = root * root * root;
        if (root <= 0) continue;
        if (u[2] >= 1 - 0.0331 * (z * z) * (z * z) && log(u[2]) >= z * z / 2 + d * (1 - cube + log(cube))) continue;
        return shape < 1 ? d * cube * exp(log(u[3]) / shape) : d * cube;
    }
}

__forceinline__ f64 log_poisson_probability(f64 k, f64 mean) {
    if (k < 1e4) return k * log(mean) - mean - lgamma(k + 1);
    return (k - mean) - k * log1p((k - mean) / mean) - log(6.283185307179586 * k) / 2 - 1 / (12 * k);
}

__forceinline__ f64 poisson_variate(f64 mean, Attempts attempts) {
    if (mean < LARGEST_SEARCHED_MEAN) {
        f64 k = 0, probability = exp(-mean), rest = attempts.next()[0];
        while (rest > probability) rest -= probability, k += 1, probability *= mean / k;
        return k;
    }
    const f64 b = 0.931 + 2.53 * sqrt(mean), a = 0.02483 * b - 0.059;
    for (;;) {
        const Pack<f64, 4> fractions = attempts.next();
        const f64 u = fractions[0] - 0.5, v = fractions[1], margin = 0.5 - fabs(u);
        const f64 k = floor((2 * a / margin + b) * u + mean + 0.43);
        if (margin >= 0.07 && v <= 0.9277 - 3.6224 / (b - 2)) return k;
        if (k < 0 || (margin < 0.013 && v > margin)) continue;
        const f64 height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b);
        if (log(height) <= log_poisson_probability(k, mean)) return k;
    }
}

template <class T, int DISTRIBUTION>
__global__ void draw_variates(const f64* __restrict__ key, const T* __restrict__ parameters, T* __restrict__ output,
                              i64 count, i64 period, f64 least) {
    const i64 at = global_thread();
    if (at >= count) return;
    const f64 parameter = parameters[period == count ? at : at % period];
    const Attempts attempts = {seed_of(key), u64(at)};
    if constexpr (DISTRIBUTION == GAMMA) output[at] = T(fmax(gamma_variate(parameter, attempts), least));
    else output[at] = T(poisson_variate(parameter, attempts));
}

__forceinline__ f64 digamma(f64 x) {
    f64 steps = 0;
    for (; x < 16; x += 1) steps += 1 / x;
    const f64 r = 1 / (x * x);
    return log(x) - 0.5 / x - r * (1.0 / 12 - r * (1.0 / 120 - r * (1.0 / 252 - r * (1.0 / 240 - r / 132)))) - steps;
}

__forceinline__ f64 gamma_slope(f64 shape, f64 x) {
    if (shape > LARGEST_SUMMED_SHAPE) {
        const f64 excess = (x - shape) / shape;
        return (excess == 0 ? 1 : (1 + excess) * log1p(excess) / excess) + 1 / (6 * shape);
    }
    f64 term = 1, factor = digamma(shape + 1) - log(x), sum = 0, size = 0;
    for (f64 next = shape + 1; term > 1e-17 * size; next += 1) {
        sum += term * factor, size += term;
        term *= x / next, factor += 1 / next;
    }
    return x / shape * sum;
}

template <class T>
__global__ void gamma_slopes(const T* __restrict__ shapes, const T* __restrict__ variates, T* __restrict__ slopes,
                             i64 count, i64 period) {
    const i64 at = global_thread();
    if (at < count) slopes[at] = T(gamma_slope(shapes[at % period], variates[at]));
}
