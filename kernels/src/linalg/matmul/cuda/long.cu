// Adds up `count` partial products, each dense and `results` long, and applies the epilogue. A block takes `across`
// results, a power of two, and its other threads share their parts.
template <class T, int LOOPS>
__global__ void add_parts(const Wide<T>* parts, T* c, const T* bias, const T* residual, BY_VALUE Matrices p,
                          BY_VALUE Nest<OPERANDS, LOOPS> batch, i64 results, i64 count, int across) {
    constexpr int THREADS = 256;
    __shared__ f64 sums[THREADS];
    const i64 result = i64(blockIdx.x) * across + threadIdx.x % across;
    f64 sum = 0;
    if (result < results)
        for (i64 part = threadIdx.x / across; part < count; part += THREADS / across) sum += parts[part * results + result];
    for (int half = THREADS / 2; half >= across; half /= 2) {
        if (threadIdx.x >= half && threadIdx.x < 2 * half) sums[threadIdx.x] = sum;
        __syncthreads();
        if (threadIdx.x < half) sum += sums[threadIdx.x + half];
    }
    if (threadIdx.x >= across || result >= results) return;

    i64 starts[OPERANDS] = {};
    batch.advance(result / p.n / p.m, starts);
    const auto at = [&](int operand) { return starts[operand] + p.at(operand, result / p.n % p.m, result % p.n); };
    sum *= p.alpha;
    if (bias) sum += widen(bias[at(BIAS)]);
    if (residual) sum += widen(residual[at(RESIDUAL)]);
    c[at(C)] = convert<T>(p.relu && sum < 0 ? 0.0 : sum);
}
