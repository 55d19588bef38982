// A tile of sums in registers, to which `step` adds the products of two of product.cuh's panels.
//
// The two kinds have one interface. A thread holds values[ROWS][COLUMNS], which lie at row(r) and
// first_column() + column_offset(c) of the tile, in runs of RUN adjacent columns. For a later block of the same kind, it
// can park the four columns from c on at first_parked() + parked_offset(c). Offsets are constants, to fold into addresses.

// For halves, on tensor cores. Each warp has 16 rows.
template <class T, int M, int N> struct TensorSums {
    static constexpr int THREADS = 2 * M, STEP = 16, ROWS = 2, COLUMNS = N / 4, RUN = 2;
    f32 values[ROWS][COLUMNS] = {};
    // A power of two that holds float32 factors within float16's range.
    f32 scale = 16384.0f;

    static __forceinline__ int row(int r) { return threadIdx.x / WARP * 16 + threadIdx.x % WARP / 4 + r * 8; }
    static __forceinline__ int first_column() { return threadIdx.x % 4 * 2; }
    static constexpr int column_offset(int c) { return c / 2 * 8 + c % 2; }
    static __forceinline__ int first_parked() { return threadIdx.x % 4 * 4; }
    static constexpr int parked_offset(int c) { return c * 4; }

    template <class A, class B> __forceinline__ void step(const A& a, const B& b, int k) {
        constexpr bool IS_SPLIT = !is_half<typename A::Element>;
        u32 high[4], low[4];
        if constexpr (IS_SPLIT) split(high, low, a, k);
        else load_fragment<true>(high, a, threadIdx.x / WARP * 16, k);
#pragma unroll
        for (int c = 0; c < COLUMNS; c += 4) {
            u32 right[4];
            load_fragment<false>(right, b, 4 * c, k);
            add(c, high, right), add(c + 2, high, right + 2);
            if constexpr (IS_SPLIT) add(c, low, right), add(c + 2, low, right + 2);
        }
    }

    template <class A> __forceinline__ void finish() {
        if constexpr (is_same<T, f16> && !is_half<typename A::Element>) rescale(1.0f / scale);
    }

private:
    __forceinline__ void rescale(f32 factor) {
#pragma unroll
        for (int c = 0; c < COLUMNS; ++c) values[0][c] *= factor, values[1][c] *= factor;
    }

    // Reads 16 x 16 halves as four squares, in the order that `mma` wants its left or right operands in.
    template <bool IS_LEFT, class P> static __forceinline__ void load_fragment(u32 (&to)[4], const P& panel, int index, int k) {
        const int line = threadIdx.x % 8, minor = threadIdx.x & 8, major = threadIdx.x / 2 & 8;
        index += IS_LEFT ? minor : major, k += IS_LEFT ? major : minor;
        load_matrices<P::IS_DEPTH_MAJOR>(to, shared_address(P::IS_DEPTH_MAJOR ? panel.at(index, k + line) : panel.at(index + line, k)));
    }

    // Writes each float32 as the sum of two halves, since rounding it to one would show in the result.
    template <class A> __forceinline__ void split(u32 (&high)[4], u32 (&low)[4], const A& a, int k) {
        Pack<f32, 2> pairs[4];
        f32 largest = 0.0f;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int m = row(i % 2), depth = k + first_column() + i / 2 * 8;
            pairs[i] = A::IS_DEPTH_MAJOR ? Pack<f32, 2>{{*a.at(m, depth), *a.at(m, depth + 1)}} : load<2>(a.at(m, depth));
            largest = fmax(largest, fmax(fabs(pairs[i][0]), fabs(pairs[i][1])));
        }
        if constexpr (is_same<T, f16>)
            while (__any_sync(ALL_LANES, largest * scale > 65504.0f && largest < infinity<f32>()))
                scale *= 0.0625f, rescale(0.0625f);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const f32 factor = is_same<T, f16> ? scale : 1.0f, first = pairs[i][0] * factor, second = pairs[i][1] * factor;
            high[i] = narrow_pair<T>(first, second);
            low[i] = narrow_pair<T>(first - widen(T{u16(high[i])}), second - widen(T{u16(high[i] >> 16)}));
        }
    }

    __forceinline__ void add(int c, const u32* a, const u32* b) { multiply_add<T>(values[0] + c, values[1] + c, a, b); }
};

// The COUNT rows or columns that one of SHARERS threads takes, chosen so that it reads a panel in whole packs.
template <int COUNT, int SHARERS, bool DEPTH_MAJOR> struct Share {
    static constexpr int IN_RUNS = DEPTH_MAJOR ? COUNT / 4 * 4 : 0;

    // Number `i` of them is at start + offset.
    static __forceinline__ int start(int i, int sharer) { return i < IN_RUNS ? sharer * 4 : sharer; }
    static constexpr int offset(int i) { return i < IN_RUNS ? i / 4 * 4 * SHARERS + i % 4 : i * SHARERS; }

    // Reading the same pack for each of its lanes costs nothing: the compiler keeps one read.
    template <class P> static __forceinline__ typename P::Element read(const P& panel, int i, int sharer, int k, int ahead) {
        const auto* first = panel.at(start(i, sharer), k);
        if constexpr (!DEPTH_MAJOR) return load<4>(first + offset(i) * P::PITCH)[ahead];
        else if (i < IN_RUNS) return load<4>(first + (ahead * P::PITCH + offset(i / 4 * 4)))[i % 4];
        else return first[ahead * P::PITCH + offset(i)];
    }
};

// Threads form 8 rows of 16. Neighbours differ in row, which lets shared memory serve half a warp at a time.
template <class T, int M, int N, bool A_DEPTH_MAJOR, bool B_DEPTH_MAJOR> struct ScalarSums {
    static constexpr int THREADS = 128, STEP = 4, ROWS = M / 8, COLUMNS = N / 16, RUN = B_DEPTH_MAJOR ? 4 : 1;
    typedef Share<ROWS, 8, A_DEPTH_MAJOR> Rows;
    typedef Share<COLUMNS, 16, B_DEPTH_MAJOR> Columns;
    static_assert(COLUMNS % RUN == 0, "all of a thread's columns count from its first");
    T values[ROWS][COLUMNS] = {};

    static __forceinline__ int thread_row() { return threadIdx.x / WARP * 2 + threadIdx.x % 2; }
    static __forceinline__ int thread_column() { return threadIdx.x % WARP / 2; }
    static __forceinline__ int row(int r) { return Rows::start(r, thread_row()) + Rows::offset(r); }
    static __forceinline__ int first_column() { return Columns::start(0, thread_column()); }
    static constexpr int column_offset(int c) { return Columns::offset(c); }
    static __forceinline__ int first_parked() { return first_column(); }
    static constexpr int parked_offset(int c) { return column_offset(c); }

    template <class A, class B> __forceinline__ void step(const A& a, const B& b, int k) {
        T left[STEP][ROWS], right[STEP][COLUMNS];
#pragma unroll
        for (int ahead = 0; ahead < STEP; ++ahead) {
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c) right[ahead][c] = Columns::read(b, c, thread_column(), k, ahead);
#pragma unroll
            for (int r = 0; r < ROWS; ++r) left[ahead][r] = Rows::read(a, r, thread_row(), k, ahead);
        }
        // Each pack of `a` is used up before the next is needed, to spare registers.
#pragma unroll
        for (int i = 0; i < STEP * ROWS; ++i) {
            const int r = A_DEPTH_MAJOR ? i % ROWS : i / STEP, ahead = A_DEPTH_MAJOR ? i / ROWS : i % STEP;
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c) values[r][c] = fma(left[ahead][r], right[ahead][c], values[r][c]);
        }
    }

    template <class A> __forceinline__ void finish() {}
};
