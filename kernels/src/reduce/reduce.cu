// Reductions over any axes and strides. The host prints `Before`, `After`, `Inputs`, `Term`, `Output`,
// `COMBINER` and the counts of `REDUCED` and `FURTHER` inputs before this file.
// No atomics are used, so results repeat bit for bit.

template <class T> __forceinline__ T extreme(bool highest) {
    if constexpr (is_float<T>) return highest ? infinity<T>() : -infinity<T>();
    else return T((highest ? ~0ull : 0ull) ^ (T(-1) < T(0) ? 1ull << 63 : 0ull));
}

#define VALUE_COMBINER(Name, start, combine)                                                \
    struct Name {                                                                           \
        Term value;                                                                         \
        static Name identity() { return {start}; }                                          \
        static Name of(Term term, i64) { return {term}; }                                   \
        void merge(const Name& other) { value = primitive::combine(value, other.value); }   \
        Term result() const { return value; }                                               \
    };
VALUE_COMBINER(Sum, Term(0), add)
VALUE_COMBINER(Product, Term(1), mul)
VALUE_COMBINER(Max, extreme<Term>(false), max)
VALUE_COMBINER(Min, extreme<Term>(true), min)

template <bool LARGEST> struct Position {
    Term value;
    i64 position;
    static Position identity() { return {extreme<Term>(!LARGEST), extreme<i64>(true)}; }
    static Position of(Term term, i64 position) { return {term, position}; }
    void merge(const Position& other) {
        const bool is_nan = value != value, other_is_nan = other.value != other.value;
        const bool ties = other.value == value || (is_nan && other_is_nan);
        const bool beats = other_is_nan || (LARGEST ? other.value > value : other.value < value);
        if (ties ? other.position < position : beats) *this = other;
    }
    i64 result() const { return position; }
};
typedef Position<true> ArgMax;
typedef Position<false> ArgMin;
typedef COMBINER Partial;

struct Arrays { void* first[REDUCED + FURTHER]; };

struct ReduceLaunch {
    Output* output;
    Partial* partials;  // A row of outputs for each split.
    i64 outputs, terms, splits, threads_per_output;
};

// Merges the partials of the `count` threads, `spacing` apart, that share an output. This one is their `member`th,
// and the first gets the result.
template <int N> __forceinline__ void merge_threads(Partial (&partials)[N], int member, int count, int spacing) {
    __shared__ Partial shared[N][THREADS];
    for (int half = count / 2; half > 0; half /= 2) {
        if (member >= half && member < 2 * half)
#pragma unroll
            for (int i = 0; i < N; ++i) shared[i][threadIdx.x] = partials[i];
        __syncthreads();
        if (member < half)
#pragma unroll
            for (int i = 0; i < N; ++i) partials[i].merge(shared[i][threadIdx.x + half * spacing]);
    }
}

#define FURTHER_ELEMENT(operand, T) , static_cast<const T*>(arrays.first[REDUCED + operand - 1])[at[operand]]

template <class N>
__forceinline__ void finish(const ReduceLaunch& job, const Arrays& arrays, const N& stored, const After& after,
                            const FormulaFault& fault, i64 output, const Partial& total) {
    i64 at[1 + FURTHER] = {};
    stored.advance(output, at);
    after.apply(fault, total.result() FOR_FURTHER(FURTHER_ELEMENT), job.output[at[0]]);
}

// Packs of LANES elements, and neighbouring threads, run along the kept axes or else along the reduced ones.
template <class Index, int LANES, bool ALONG_KEPT, int KEPT_LOOPS, int REDUCED_LOOPS, int STORED_LOOPS>
__global__ void __launch_bounds__(THREADS, sizeof(Partial) * LANES <= 32 ? 4 : 2)
reduce(BY_VALUE ReduceLaunch job, BY_VALUE Arrays arrays, BY_VALUE Nest<1 + FURTHER, STORED_LOOPS> stored, BY_VALUE After after,
       BY_VALUE FormulaFault fault, BY_VALUE Nest<REDUCED, KEPT_LOOPS> kept,
       BY_VALUE Nest<REDUCED, REDUCED_LOOPS> reduced, BY_VALUE Before before) {
    constexpr int OUTPUT_LANES = ALONG_KEPT ? LANES : 1, TERM_LANES = ALONG_KEPT ? 1 : LANES;
    constexpr int IN_FLIGHT = REDUCED > 2 ? 1 : REDUCED > 1 ? (ALONG_KEPT ? 2 : 4) : ALONG_KEPT && LANES > 1 && sizeof(Partial) <= 8 ? 8 : 4;
    const int sharing = job.threads_per_output, slots = THREADS / sharing;
    const int member = ALONG_KEPT ? threadIdx.x / slots : threadIdx.x % sharing;
    const int slot = ALONG_KEPT ? threadIdx.x % slots : threadIdx.x / sharing;
    const u32 blocks_per_split = gridDim.x / u32(job.splits), split = blockIdx.x / blocks_per_split;
    const i64 output = (i64(blockIdx.x % blocks_per_split) * slots + slot) * OUTPUT_LANES;

    Partial partials[OUTPUT_LANES];
#pragma unroll
    for (int lane = 0; lane < OUTPUT_LANES; ++lane) partials[lane] = Partial::identity();
    if (output < job.outputs) {
        Index first[REDUCED] = {};
        kept.advance(Index(output), first);
        const Index packs = Index(job.terms) / TERM_LANES, split_len = (packs + Index(job.splits) - 1) / Index(job.splits);
        const Index start = Index(split) * split_len, end = primitive::min(packs, start + split_len);
        const auto fetch = [&](Inputs<LANES>& inputs, Index pack) {
            Index at[REDUCED];
#pragma unroll
            for (int i = 0; i < REDUCED; ++i) at[i] = first[i];
            reduced.advance(pack * TERM_LANES, at);
            inputs.load(arrays.first, at);
        };
        const auto add = [&](const Inputs<LANES>& inputs, Index pack) {
#pragma unroll
            for (int lane = 0; lane < LANES; ++lane) {
                Term term;
                before.apply(fault INPUT_LANES(inputs, lane), term);
                partials[ALONG_KEPT ? lane : 0].merge(Partial::of(term, ALONG_KEPT ? pack : pack * LANES + lane));
            }
        };
        Inputs<LANES> inputs[IN_FLIGHT];
        Index pack = start + member;
        for (; pack + (IN_FLIGHT - 1) * sharing < end; pack += IN_FLIGHT * sharing) {
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; ++i) fetch(inputs[i], pack + i * sharing);
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; ++i) add(inputs[i], pack + i * sharing);
        }
        for (; pack < end; pack += sharing) fetch(inputs[0], pack), add(inputs[0], pack);
    }
    merge_threads(partials, member, sharing, ALONG_KEPT ? slots : 1);
    if (member != 0 || output >= job.outputs) return;
#pragma unroll
    for (int lane = 0; lane < OUTPUT_LANES; ++lane) {
        if (job.splits > 1) job.partials[split * job.outputs + output + lane] = partials[lane];
        else finish(job, arrays, stored, after, fault, output + lane, partials[lane]);
    }
}

template <int STORED_LOOPS>
__global__ void __launch_bounds__(THREADS)
merge_splits(BY_VALUE ReduceLaunch job, BY_VALUE Arrays arrays, BY_VALUE Nest<1 + FURTHER, STORED_LOOPS> stored,
             BY_VALUE After after, BY_VALUE FormulaFault fault) {
    const int sharing = job.threads_per_output, slots = THREADS / sharing, member = threadIdx.x / slots;
    const i64 output = i64(blockIdx.x) * slots + threadIdx.x % slots;
    Partial total[1] = {Partial::identity()};
    if (output < job.outputs)
#pragma unroll 8
        for (int split = member; split < int(job.splits); split += sharing)
            total[0].merge(job.partials[split * job.outputs + output]);
    merge_threads(total, member, sharing, slots);
    if (member == 0 && output < job.outputs) finish(job, arrays, stored, after, fault, output, total[0]);
}
