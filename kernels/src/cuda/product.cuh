// One block's M x N tile of a matrix product: sums[m][n] = Σ a(m, k) · b(n, k), over the depth k.

template <class T> constexpr int PACK_LANES = 16 / sizeof(T);

// An operand in global memory. Its rows start on packs, and are padded with zeros to whole ones.
template <class T> struct Factor {
    const T* first;
    i64 row_stride;
    int extent;  // How much of the tile's M or N it has.
};

// A stretch of an operand's depth, in shared memory. As in global memory, its rows are depths if DEPTH_MAJOR.
template <class T, int EXTENT, int DEPTH, bool DEPTH_MAJOR, int PADDING = PACK_LANES<T>> struct Panel {
    typedef T Element;
    static constexpr bool IS_DEPTH_MAJOR = DEPTH_MAJOR;
    static constexpr int ROWS = DEPTH_MAJOR ? DEPTH : EXTENT, COLUMNS = DEPTH_MAJOR ? EXTENT : DEPTH;
    static constexpr int PITCH = COLUMNS + PADDING;
    alignas(16) T cells[ROWS][PITCH];

    __forceinline__ const T* at(int index, int k) const { return DEPTH_MAJOR ? &cells[k][index] : &cells[index][k]; }

    // Starts copying the depths from `start` on. What lies outside the factor becomes zero.
    template <int THREADS> __forceinline__ void fetch(const Factor<T>& factor, i64 start, int depth_left) {
        constexpr int PACKS = COLUMNS / PACK_LANES<T>, SWEEP = THREADS / PACKS;
        const int first_row = threadIdx.x / PACKS, column = threadIdx.x % PACKS * PACK_LANES<T>;
        if (THREADS % PACKS != 0 && first_row >= SWEEP) return;
        const bool has_column = column < (DEPTH_MAJOR ? factor.extent : depth_left);
        const int rows = !has_column ? 0 : DEPTH_MAJOR ? depth_left : factor.extent;
        const T* source = factor.first + (first_row * factor.row_stride + column) + start * (DEPTH_MAJOR ? factor.row_stride : 1);
        const u32 target = shared_address(&cells[first_row][column]);
#pragma unroll
        for (int row = 0; row < ROWS; row += SWEEP, source += SWEEP * factor.row_stride)
            if (row + SWEEP <= ROWS || first_row + row < ROWS)
                start_copy(u32(target + row * sizeof(cells[0])), source, first_row + row < rows);
    }
};

// Mirrors `Tiling` in criss_cross/cuda/mod.rs. Shared memory holds STAGES panels of each operand, each DEPTH deep.
template <class A, class T, int M, int N, int DEPTH, int STAGES, bool A_DEPTH_MAJOR, bool B_DEPTH_MAJOR> struct Product {
    typedef Conditional<is_half<T>, TensorSums<T, M, N>, ScalarSums<T, M, N, A_DEPTH_MAJOR, B_DEPTH_MAJOR>> Sums;
    // Paddings put the rows that a warp reads together in different banks.
    typedef Panel<A, M, DEPTH, A_DEPTH_MAJOR, is_half<T> && !A_DEPTH_MAJOR ? 8 : PACK_LANES<A>> Left;
    struct Stage {
        Left a;
        Panel<T, N, DEPTH, B_DEPTH_MAJOR> b;
    };

    static __forceinline__ void accumulate(Sums& sums, void* shared, const Factor<A>& a, const Factor<T>& b, i64 depth) {
        // The shuffle keeps the address in a register. The compiler would otherwise derive it again in every step.
        Stage* stages = static_cast<Stage*>(__cvta_shared_to_generic(__shfl_sync(ALL_LANES, shared_address(shared), 0)));
        const auto left_from = [&](i64 start) { return int(min(depth - start, i64(DEPTH))); };
        const auto fetch = [&](int stage, i64 start) {
            if (start < depth) {
                stages[stage].a.template fetch<Sums::THREADS>(a, start, left_from(start));
                stages[stage].b.template fetch<Sums::THREADS>(b, start, left_from(start));
            }
            end_copy_group();
        };
#pragma unroll
        for (int stage = 0; stage < STAGES - 1; ++stage) fetch(stage, stage * DEPTH);
        int current = 0, spare = STAGES - 1;
        for (i64 start = 0; start < depth; start += DEPTH) {
            await_copy_groups<STAGES - 2>();
            __syncthreads();
            fetch(spare, start + (STAGES - 1) * DEPTH);
            const int left = left_from(start);
            constexpr int UNROLL = is_half<T> ? DEPTH / Sums::STEP : 1;
#pragma unroll UNROLL
            for (int k = 0; k < DEPTH; k += Sums::STEP) {
                if (k >= left) break;
                sums.step(stages[current].a, stages[current].b, k);
            }
            spare = current, current = current + 1 == STAGES ? 0 : current + 1;
        }
        sums.template finish<Left>();
    }
};
