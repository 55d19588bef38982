// What a printed row formula is written with. No atomics are used, so results repeat bit for bit.

template <class T> __forceinline__ T lowest() {
    if constexpr (is_float<T>) return -infinity<T>();
    else return T(T(-1) < T(0) ? 1ull << 63 : 0ull);
}

struct Sum {
    template <class T> static T identity() { return T(0); }
    template <class T> T operator()(T a, T b) const { return primitive::add(a, b); }
};

struct Product {
    template <class T> static T identity() { return T(1); }
    template <class T> T operator()(T a, T b) const { return primitive::mul(a, b); }
};

struct Max {
    template <class T> static T identity() { return lowest<T>(); }
    template <class T> T operator()(T a, T b) const { return primitive::max(a, b); }
#if __CUDA_ARCH__ >= 800
    f32 operator()(f32 a, f32 b) const {
        asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
        return a;
    }
#endif
};

struct Min {
    template <class T> static T identity() {
        if constexpr (is_float<T>) return infinity<T>();
        else return ~lowest<T>();
    }
    template <class T> T operator()(T a, T b) const { return primitive::min(a, b); }
};

// The error of the short form is far below the rounding of a half.
__forceinline__ f32 exp_for_halves(f32 x) { return exp2f(x * 1.44269504f); }
__forceinline__ f64 exp_for_halves(f64 x) { return exp(x); }

// A quotient that is rounded to a half. It has no branch, and elements that share a divisor share most of the work.
__forceinline__ f32 div_for_halves(f32 a, f32 b) {
    asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

struct RowLaunch {
    u64* partials;  // For each total, and each split of it, a word for each row.
    i64 rows, len, splits, blocks_per_split;
};

// One buffer for totals of every type.
template <int WORDS> __forceinline__ void* shared_words() {
    __shared__ Pack<u64, 2> words[(WORDS + 1) / 2];
    return words;
}

#define FOR_ROWS _Pragma("unroll") for (int row = 0; row < S::ROWS; ++row)
#define FOR_LANES _Pragma("unroll") for (int lane = 0; lane < S::LANES; ++lane)

// A thread's share of the work. A block has SLOTS groups of GROUP threads, and each group takes one split of a row,
// PACKS packs for each thread at a time. If ALONG_KEPT, a pack's lanes belong to neighbouring rows, as neighbouring
// threads do. If IS_DENSE, a row's elements follow one another in every operand.
template <class Index, bool ALONG_KEPT, int LANE_COUNT, int PACK_COUNT, int GROUP, int SLOTS, int OPERANDS,
          int REDUCED_LOOPS, bool IS_DENSE, bool IS_SPLIT>
struct Share {
    static constexpr int LANES = LANE_COUNT, PACKS = PACK_COUNT, STEP = GROUP * PACKS;
    static constexpr int ROWS = ALONG_KEPT ? LANES : 1, TERMS = LANES / ROWS;
    const RowLaunch& job;
    void* const* arrays;
    const Nest<OPERANDS, REDUCED_LOOPS>& reduced;
    int member, slot, split;
    // A thread past the last row has no packs, but must still join in combining totals.
    bool has_row;
    Index first_row, first, end, origins[OPERANDS] = {};

    template <class Kept>
    __forceinline__ Share(const RowLaunch& job, void* const* arrays, const Kept& kept,
                          const Nest<OPERANDS, REDUCED_LOOPS>& reduced)
        : job(job), arrays(arrays), reduced(reduced) {
        member = ALONG_KEPT ? threadIdx.x / SLOTS : threadIdx.x % GROUP;
        slot = ALONG_KEPT ? threadIdx.x % SLOTS : threadIdx.x / GROUP;
        u32 block = blockIdx.x;
        split = 0, first = member, end = Index(job.len) / TERMS;
        if constexpr (IS_SPLIT) {
            split = block / u32(job.blocks_per_split), block %= u32(job.blocks_per_split);
            // Whole warps, so that each split starts on a cache line if the row does.
            const Index split_len = (end / Index(job.splits) / WARP + 1) * WARP;
            first += split * split_len, end = primitive::min(end, (split + 1) * split_len);
        }
        first_row = (Index(block) * SLOTS + slot) * ROWS;
        has_row = first_row < Index(job.rows);
        if (!has_row) first_row = 0, end = 0;
        advance(kept, first_row, origins);
    }

    template <int LOOPS> static __forceinline__ void advance(const Nest<OPERANDS, LOOPS>& nest, Index index, Index* at) {
        if constexpr (LOOPS > 1) nest.advance(index, at);
        else
#pragma unroll
            for (int i = 0; i < OPERANDS; ++i) at[i] += index * Index(nest.inner_stride(i));
    }

    template <class Visit> __forceinline__ void visit_at(int pack, Index index, Visit visit) const {
        Index at[OPERANDS];
#pragma unroll
        for (int i = 0; i < OPERANDS; ++i) at[i] = origins[i] + (IS_DENSE ? index * TERMS : 0);
        if constexpr (!IS_DENSE) advance(reduced, index * TERMS, at);
        visit(pack, at);
    }

    // A start from which all PACKS packs are within the split, so that none needs a test.
    struct Whole { Index start; };

    // Calls visit(start) for each lot of packs that this thread takes.
    template <class Visit> __forceinline__ void for_each_start(bool goes_back, Visit visit) const {
        const Index wholes = primitive::max(Index(0), end - first + GROUP - 1) / STEP;
#pragma unroll 1
        for (Index lot = 0; lot < wholes; ++lot) visit(Whole{first + (goes_back ? wholes - 1 - lot : lot) * STEP});
        if (first + wholes * STEP < end) visit(first + wholes * STEP);
    }

    // Calls visit(pack, offsets) for each of this thread's packs from `start`.
    template <class Visit> __forceinline__ void visit_packs(Index start, Visit visit) const {
#pragma unroll
        for (int pack = 0; pack < PACKS; ++pack)
            if (start + pack * GROUP < end) visit_at(pack, start + pack * GROUP, visit);
    }

    // The same for loads. The row's first pack stands in for those past the end, so no branch makes a load wait.
    template <class Visit> __forceinline__ void prepare_packs(Index start, Visit visit) const {
#pragma unroll
        for (int pack = 0; pack < PACKS; ++pack)
            visit_at(pack, start + pack * GROUP < end ? start + pack * GROUP : 0, visit);
    }

    template <class Visit> __forceinline__ void visit_packs(Whole whole, Visit visit) const {
#pragma unroll
        for (int pack = 0; pack < PACKS; ++pack) visit_at(pack, whole.start + pack * GROUP, visit);
    }

    template <class Visit> __forceinline__ void prepare_packs(Whole whole, Visit visit) const {
        visit_packs(whole, visit);
    }

    template <class T, bool IS_REPEATED> __forceinline__ Pack<T, LANES> load_pack(int operand, const Index* at) const {
        return load_or_repeat<LANES, IS_REPEATED>(static_cast<const T*>(arrays[operand]) + at[operand]);
    }

    template <class T> __forceinline__ void store_pack(int operand, const Index* at, const Pack<T, LANES>& pack) const {
        store(static_cast<T*>(arrays[operand]) + at[operand], pack);
    }

    template <class T, bool IS_REPEATED> __forceinline__ Pack<T, ROWS> load_row(int operand) const {
        return load_or_repeat<ROWS, IS_REPEATED>(static_cast<const T*>(arrays[operand]) + origins[operand]);
    }

    template <class T> __forceinline__ void store_row(int operand, const Pack<T, ROWS>& values) const {
        if (member == 0 && split == 0) store(static_cast<T*>(arrays[operand]) + origins[operand], values);
    }

    // The methods below take a total, its combiner, and its position among the formula's totals.
    template <class T, class Combine> __forceinline__ void start(Pack<T, ROWS>& totals, Combine, int) const {
#pragma unroll
        for (int row = 0; row < ROWS; ++row) totals[row] = Combine::template identity<T>();
    }

    // Gives every thread of a group the combination of all their totals.
    template <class T, class Combine> __forceinline__ void finish(Pack<T, ROWS>& totals, Combine combine, int) const {
        if constexpr (!ALONG_KEPT) {
            totals[0] = group_reduce<GROUP>(totals[0], combine);
        } else {
#pragma unroll
            for (int distance = SLOTS; distance < WARP; distance *= 2)
#pragma unroll
                for (int row = 0; row < ROWS; ++row)
                    totals[row] = combine(totals[row], __shfl_xor_sync(ALL_LANES, totals[row], distance));
            constexpr int IN_WARP = SLOTS < WARP ? WARP / SLOTS : 1, PARTS = GROUP / IN_WARP;
            if constexpr (PARTS > 1) {
                const auto parts = static_cast<Pack<T, ROWS>*>(shared_words<PARTS * SLOTS * ROWS>()) + slot;
                if (member % IN_WARP == 0) parts[member / IN_WARP * SLOTS] = totals;
                __syncthreads();
                totals = parts[0];
#pragma unroll 4
                for (int part = 1; part < PARTS; ++part) {
                    const Pack<T, ROWS> other = parts[part * SLOTS];
#pragma unroll
                    for (int row = 0; row < ROWS; ++row) totals[row] = combine(totals[row], other[row]);
                }
                __syncthreads();
            }
        }
    }

    template <class T> __forceinline__ T* partials(int position, int of_split) const {
        return reinterpret_cast<T*>(job.partials + position * job.splits * job.rows) + of_split * job.rows + first_row;
    }

    template <class T, class Combine>
    __forceinline__ void finish_split(Pack<T, ROWS>& totals, Combine combine, int position) const {
        finish(totals, combine, position);
        if (member == 0 && has_row) store(partials<T>(position, split), totals);
    }

    template <class T, class Combine>
    __forceinline__ void merge_splits(Pack<T, ROWS>& totals, Combine combine, int position) const {
        start(totals, combine, position);
#pragma unroll 2
        for (int other = member; other < int(job.splits); other += GROUP) {
            const Pack<T, ROWS> partial = load<ROWS>(partials<T>(position, other));
#pragma unroll
            for (int row = 0; row < ROWS; ++row) totals[row] = combine(totals[row], partial[row]);
        }
        finish(totals, combine, position);
    }
};
