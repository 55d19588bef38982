// Criss-cross attention of halves, or its gradient, in one persistent kernel. schedule.cuh shares out the work.
//
// A column's pixels are far apart in the planes, so the inputs of a few images at a time are staged with each pixel's slab
// of channels together. An item of a line then computes the line's weights, and keeps them in registers while every slab
// passes by. A column parks its sums, and the row that crosses it adds its own to them and writes the result.
//
// Each of WARPS warps owns 16 pixels of the line. One more warp, the clerk, draws tickets, waits and announces meanwhile.

typedef Pack<u32, 4> Words;

constexpr int STAGES = 2;
// A pixel's slab takes this many packs when it is staged, and when it is parked with 24 bits for each sum.
constexpr int STAGED_PACKS = 8, PARKED_PACKS = 12;

// Mirrors `Arrays` in persistent.rs.
template <class T> struct Arrays {
    const T* inputs[4];
    T* results[3];
    // Each pixel's largest energy, and the reciprocal of its softmax's total. A column leaves its own two for the row there.
    float2* statistics;
    Words *staged, *parked;
    // Each pixel's dot products of dout with its neighbours' v, laid out as weights; then their deltas: their weighted sums along its row and its column.
    f32* slopes;
    u32* counters;
    Sizes sizes;
};

// A slab of some pixels. Its packs are swizzled, so that the same pack of eight pixels is in different banks.
template <int PIXELS> struct Tile {
    Words packs[PIXELS][STAGED_PACKS];

    __forceinline__ Words& at(int pixel, int pack) { return packs[pixel][pack ^ pixel % 8]; }
    // For a `pixel` below 16, and the tile of 16 pixels that it is in.
    __forceinline__ u32 address(u32 tile, u32 pixel, u32 pack) const { return shared_address(this) + tile * 2048 + pixel * 128 + (pack ^ pixel % 8) * 16; }
};

template <class T, int TILES, int WARPS> struct Shared {
    union {
        struct {
            Tile<16 * TILES> line[STAGES];
            union {
                Tile<16 * WARPS> own[STAGES];
                // A slab of the result, on its way to planes. Each row is misaligned as it is there.
                alignas(16) T planes[SLAB][16 * WARPS + 8];
            };
        };
        // Runs of a slab's planes, with a pack more for their misalignment. The last pack moves each eight to other banks.
        Words runs[STAGES][SLAB / 8][8 * (4 * WARPS + 1) + 1];
    };
    // For each pixel of the line: its statistics, and the sum of its deltas.
    float4 notes[16 * (TILES + WARPS)];
    Item item;
    // Between the clerk and the others: the slab that the item has reached, and how many the columns are known to have parked.
    u32 reached, parked;
};

extern __shared__ __align__(128) u8 shared_bytes[];

__forceinline__ f32 quick_exp(f32 x) {
    f32 power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * 1.44269504f));
    return power;
}

// How many halves of its pack come before `element`.
__forceinline__ int misalignment(const void* element) { return u32(reinterpret_cast<u64>(element)) / 2 % 8; }

// For the pack in which an array ends.
__noinline__ void copy_start_of_pack(Words& target, const u16* source, int halves) {
#pragma unroll 1
    for (int i = 0; i < 8; ++i) reinterpret_cast<u16*>(&target)[i] = i < halves ? source[i] : 0;
}

__forceinline__ void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// Tells the compiler that `value` is the same throughout the warp, so that what follows from it takes none of the threads' registers.
__forceinline__ int uniform(int value) { return __shfl_sync(ALL_LANES, value, 0); }

__forceinline__ void publish(u32& count, u32 value) {
    asm volatile("st.release.cta.shared.u32 [%0], %1;" ::"r"(shared_address(&count)), "r"(value) : "memory");
}

__forceinline__ u32 await_published(const u32& count, u32 least) {
    for (u32 value;; __nanosleep(40)) {
        asm volatile("ld.acquire.cta.shared.u32 %0, [%1];" : "=r"(value) : "r"(shared_address(&count)) : "memory");
        if (value >= least) return value;
    }
}

// Rounds four sums to 24 bits. The last is spread over the low bytes of the others.
__forceinline__ void park(const f32* sums, f32 factor, u32* words) {
    u32 bits[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) bits[i] = min(__float_as_int(sums[i] * factor), 0x7fffff00) + 0x80u;
#pragma unroll
    for (int i = 0; i < 3; ++i) words[i] = __byte_perm(bits[i], bits[3], 0x3215 + i);
}

__forceinline__ void unpark(const u32* words, f32 factor, f32* sums) {
    const u32 last = __byte_perm(__byte_perm(words[0], words[1], 0x0400), words[2], 0x4210);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] = __uint_as_float((i < 3 ? words[i] : last) & ~0xffu) * factor;
}

template <class T_, bool GRADIENT_, int ROW_TILES, int COLUMN_TILES, int WARPS_> struct Block {
    typedef T_ T;
    static constexpr bool GRADIENT = GRADIENT_;
    static constexpr int WARPS = WARPS_;
    typedef Shared<T, (ROW_TILES > COLUMN_TILES ? ROW_TILES : COLUMN_TILES), WARPS> Memory;

    const Arrays<T>& arrays;
    Schedule<GRADIENT, ROW_TILES, COLUMN_TILES, WARPS> schedule;
    int warp;
    Item item;
    int group;

    static __forceinline__ Memory& shared() { return *reinterpret_cast<Memory*>(shared_bytes); }
    __forceinline__ bool is_clerk() const { return warp == WARPS; }
    static __forceinline__ bool is_first_clerk() { return threadIdx.x == WARPS * WARP; }

    static __forceinline__ void sync_workers() { asm volatile("bar.sync 1, %0;" ::"n"(WARPS * WARP) : "memory"); }

    // The number of the image's place among those of `bays` groups.
    __forceinline__ i64 place(int bays) const { return item.image - (group - group % bays) * arrays.sizes.group_images; }
    __forceinline__ Words* staged(int slab) const {
        return arrays.staged + (place(STAGING_BAYS) * schedule.staged_slabs() + slab) * (arrays.sizes.area() * STAGED_PACKS);
    }

    // Takes some runs of pixels of one slab. Planes of an odd size are unaligned, so the whole packs around a run are copied.
    // Planes that are eight apart are misaligned alike.
    __forceinline__ void stage() const {
        constexpr int RUN = WARPS * WARP, PACKS = RUN / 8 + 1;
        const Sizes& sizes = arrays.sizes;
        const int area = sizes.area(), slab = item.index / schedule.slab_items();
        const int start = item.index % schedule.slab_items() * STAGED_RUNS * RUN, runs = min((area - start + RUN - 1) / RUN, STAGED_RUNS);
        const int input = (slab >= sizes.first_slab(K)) + (slab >= sizes.first_slab(V)) + (slab >= sizes.first_slab(DOUT));
        const int first_channel = (slab - sizes.first_slab(input)) * SLAB, channels = min(sizes.channels_of(input) - first_channel, SLAB);
        const T* const planes = arrays.inputs[input] + (i64(item.image) * sizes.channels_of(input) + first_channel) * area;
        const auto fetch = [&](u32 run) {
#pragma unroll
            for (int i = 0; i < 8 * PACKS; i += RUN) {
                const int cell = i + threadIdx.x, channel = cell / PACKS;
                const int first = channel * area + start + run * RUN + cell % PACKS * 8 - misalignment(planes + channel * area);
#pragma unroll
                for (int eight = 0; eight < SLAB / 8; ++eight)
                    if (run < runs && cell < 8 * PACKS) {
                        const int left = channel + 8 * eight < channels ? channels * area - (first + 8 * eight * area) : 0;
                        Words& target = shared().runs[run % STAGES][eight][cell];
                        const T* source = planes + (first + 8 * eight * area);
                        if (left > 0 && left < 8) copy_start_of_pack(target, &source->bits, left);
                        else start_copy(shared_address(&target), source, left > 0);
                    }
            }
            end_copy_group();
        };
#pragma unroll
        for (int run = 0; run < STAGES - 1; ++run) fetch(run);
#pragma unroll 1
        for (u32 run = 0; run < runs; ++run) {
            await_copy_groups<STAGES - 2>();
            sync_workers();
            fetch(run + STAGES - 1);
            if (threadIdx.x == 0) publish(shared().reached, run + 1 == runs);
            const u16* cells = reinterpret_cast<const u16*>(shared().runs[run % STAGES][threadIdx.x % 8]) + threadIdx.x / 8;
            const int first_pixel = start + run * RUN + threadIdx.x / 8;
            Words* target = staged(slab) + (first_pixel * STAGED_PACKS + threadIdx.x % 8);
#pragma unroll
            for (int pixel = 0; pixel < RUN; pixel += RUN / 8) {
                const auto element = [&](int channel) { return cells[channel * PACKS * 8 + misalignment(planes + channel * area) + pixel]; };
                Words words;
#pragma unroll
                for (int i = 0; i < 4; ++i) words[i] = __byte_perm(element(2 * i), element(2 * i + 1), 0x5410);
                if (first_pixel + pixel < area) target[pixel * STAGED_PACKS] = words;
            }
        }
    }
};

// Which lines some code is for. Rows and columns with as many tiles share theirs.
enum Lines { ROWS, COLUMNS, BOTH };

// An item of a row or a column. Of a matrix with a row for each own pixel, a thread has the rows own(r) and the columns other(c).
template <class B, int TILES, Lines LINES> struct LineItem : B {
    using B::arrays, B::schedule, B::item, B::group, B::warp, B::shared, B::is_clerk, B::is_first_clerk, B::sync_workers, B::WARPS;
    typedef typename B::T T;
    static constexpr int PARTS = (TILES + WARPS - 1) / WARPS, ENTRIES = 4 * TILES;
    typedef f32 Matrix[2][ENTRIES];

    __forceinline__ bool is_column() const { return LINES == BOTH ? item.is_column : LINES == COLUMNS; }
    __forceinline__ int length() const { return is_column() ? arrays.sizes.height : arrays.sizes.width; }
    __forceinline__ int step() const { return is_column() ? arrays.sizes.width : 1; }
    __forceinline__ int pixel(int position) const { return item.index / PARTS * (is_column() ? 1 : length()) + position * step(); }
    __forceinline__ int top() const { return u32(item.index) % PARTS * 16 * WARPS; }
    __forceinline__ int own(int r) const { return top() + warp * 16 + threadIdx.x % WARP / 4 + 8 * r; }
    static __forceinline__ int other(int c) { return c / 2 * 8 + threadIdx.x % 4 * 2 + c % 2; }
    // Only the last tile reaches past the line's end.
    __forceinline__ bool has_other(int c) const { return c < ENTRIES - 4 || other(c) < length(); }
    __forceinline__ bool has_pixels() const { return top() + warp * 16 < length(); }
    __forceinline__ float2& statistics(int position) const { return arrays.statistics[i64(item.image) * arrays.sizes.area() + pixel(position)]; }

    __forceinline__ int slots() const { return (arrays.sizes.width + 7) / 8 * 8 + (arrays.sizes.height + 7) / 8 * 8; }
    __forceinline__ f32* image_slopes() const { return arrays.slopes + B::place(RESULT_BAYS) * ((arrays.sizes.area() + 3) / 4 * 4) * (slots() + 2); }
    __forceinline__ f32* slopes(int position) const { return image_slopes() + (pixel(position) * slots() + (is_column() ? (arrays.sizes.width + 7) / 8 * 8 : 0)); }
    __forceinline__ f32* deltas(int position) const { return image_slopes() + (arrays.sizes.area() * slots() + 2 * pixel(position)); }

    // The first slab of the item's result, among those that are parked.
    __forceinline__ int first_parked() const { return B::GRADIENT ? arrays.sizes.first_slab(item.work) : 0; }
    __forceinline__ int features() const { return !B::GRADIENT ? V : item.work == DV ? DOUT : K - item.work; }

    // Starts copying PIXELS pixels of the line from `first` on. Those past its end become zeros.
    template <int PIXELS, class Target> __forceinline__ void fetch(Target& tile, const Words* slab, int first) const {
        const int own_pixel = threadIdx.x / 8, pack = threadIdx.x % 8;
        const Words* source = slab + (pixel(first + own_pixel) * STAGED_PACKS + pack);
#pragma unroll
        for (int i = 0; i < PIXELS; i += 4 * WARPS)
            if (i + 4 * WARPS <= PIXELS || i + own_pixel < PIXELS)
                start_copy(shared_address(&tile.at(i + own_pixel, pack)), source + i * STAGED_PACKS * step(), first + i + own_pixel < length());
    }

    // Starts copying a slab of the line from `input`, if it has that many, and of the own pixels from `own_input`, if that is not negative.
    __forceinline__ void fetch_slab(int input, int own_input, u32 slab) const {
        if (slab < arrays.sizes.slabs(input)) {
            fetch<16 * TILES>(shared().line[slab % STAGES], B::staged(arrays.sizes.first_slab(input) + slab), 0);
            if (own_input >= 0) fetch<16 * WARPS>(shared().own[slab % STAGES], B::staged(arrays.sizes.first_slab(own_input) + slab), top());
        }
        end_copy_group();
    }

    __forceinline__ void start_slabs(int input, int own_input = -1) const {
#pragma unroll
        for (int slab = 0; slab < STAGES - 1; ++slab) fetch_slab(input, own_input, slab);
    }

    __forceinline__ void await_slab(int input, int own_input, u32 slab) const {
        await_copy_groups<STAGES - 2>();
        sync_workers();
        fetch_slab(input, own_input, slab + STAGES - 1);
    }

    // The dot products of the own pixels in `own_input` with all the line's in `input`, whose first slabs have been started.
    __forceinline__ void take_dots(Matrix& dots, int input, int own_input) const {
        const u32 lane = threadIdx.x % WARP;
#pragma unroll
        for (int i = 0; i < 2 * ENTRIES; ++i) dots[i % 2][i / 2] = 0;
#pragma unroll 1
        for (u32 slab = 0; slab < arrays.sizes.slabs(input); ++slab) {
            await_slab(input, own_input, slab);
            if (!has_pixels()) continue;
#pragma unroll
            for (int pack = 0; pack < STAGED_PACKS; pack += 2) {
                u32 left[4], right[4];
                load_matrices<false>(left, shared().own[slab % STAGES].address(warp, lane % 16, pack + lane / 16));
#pragma unroll
                for (int c = 0; c < ENTRIES; c += 4) {
                    load_matrices<false>(right, shared().line[slab % STAGES].address(c / 4, lane % 8 + lane / 16 * 8, pack + lane / 8 % 2));
                    multiply_add<T>(dots[0] + c, dots[1] + c, left, right);
                    multiply_add<T>(dots[0] + c + 2, dots[1] + c + 2, left, right + 2);
                }
            }
        }
    }

    // The clerk's part before the weights.
    __forceinline__ void take_notes() const {
        if (!is_column() && item.work != SLOPES && is_first_clerk()) schedule.await(group, PARKED + first_parked());
        __syncwarp();
        if (!B::GRADIENT && is_column()) return;
        constexpr int ROUNDS = (PARTS * WARPS + 1) / 2;
        float2 loaded[ROUNDS] = {}, sums[ROUNDS] = {};
#pragma unroll
        for (int i = 0; i < ROUNDS; ++i) {
            const int position = i * WARP + threadIdx.x % WARP;
            if (position < length()) loaded[i] = __ldcg(&statistics(position));
            if (B::GRADIENT && position < length() && item.work <= DK) sums[i] = __ldcg(reinterpret_cast<float2*>(deltas(position)));
        }
#pragma unroll
        for (int i = 0; i < ROUNDS; ++i) shared().notes[i * WARP + threadIdx.x % WARP] = {loaded[i].x, loaded[i].y, sums[i].x + sums[i].y, 0.0f};
    }

    // Turns energies into weights, and leaves the statistics. `shares` become the part of the softmax that the column has.
    __forceinline__ void take_softmax(Matrix& weights, f32 (&shares)[2]) const {
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            const f32 column_largest = is_column() ? -infinity<f32>() : shared().notes[own(r)].x;
            const f32 column_total = is_column() ? 0.0f : shared().notes[own(r)].y;
            f32 largest = column_largest, total = 0;
#pragma unroll
            for (int c = 0; c < ENTRIES; ++c) largest = fmax(largest, weights[r][c]);
            largest = group_max<4>(largest);
            const f32 origin = largest == -infinity<f32>() ? 0.0f : largest, carried = column_total * quick_exp(column_largest - origin);
#pragma unroll
            for (int c = 0; c < ENTRIES; ++c) total += weights[r][c] = quick_exp(weights[r][c] - origin);
            total = group_sum<4>(total) + carried;
            const f32 factor = is_column() && total == 0.0f ? 0.0f : __frcp_rn(total);
#pragma unroll
            for (int c = 0; c < ENTRIES; ++c) weights[r][c] *= factor;
            shares[r] = carried * factor;
            if (threadIdx.x % 4 == 0 && own(r) < length()) statistics(own(r)) = {largest, is_column() ? total : factor};
        }
    }

    // Whether the other pixels are the queries, so that the item's matrices are transposed.
    __forceinline__ bool owns_keys() const { return B::GRADIENT && (item.work == DK || item.work == DV); }

    // Turns energies into the forward's weights. Unless the item is for dv, those then become the energies' gradients, or the
    // terms of the deltas while these are not known.
    template <bool OWNS_KEYS> __forceinline__ void restore(Matrix& weights) const {
        const auto note = [&](int r, int c) -> const float4& { return shared().notes[OWNS_KEYS ? other(c) : own(r)]; };
#pragma unroll
        for (int i = 0; i < 2 * ENTRIES; ++i) weights[i % 2][i / 2] = quick_exp(weights[i % 2][i / 2] - note(i % 2, i / 2).x) * note(i % 2, i / 2).y;
        if (item.work == DV) return;
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            const int row = min(own(r), length() - 1), stride = step() * slots();
            const f32* first = OWNS_KEYS ? slopes(other(0)) + row : slopes(row) + other(0);
#pragma unroll
            for (int c = 0; c < ENTRIES; c += 2) {
                Pack<f32, 2> pair = {};
                if (!OWNS_KEYS && has_other(c)) pair = load<2>(first + 4 * c);
#pragma unroll
                for (int e = 0; e < 2; ++e) {
                    if (OWNS_KEYS && has_other(c + e)) pair[e] = first[(4 * c + e) * stride];
                    weights[r][c + e] *= pair[e] - note(r, c + e).z;
                }
            }
        }
    }

    __forceinline__ void leave_slopes(const Matrix& dots) const {
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            f32* const first = slopes(own(r)) + other(0);
#pragma unroll
            for (int c = 0; c < ENTRIES; c += 2)
                if (own(r) < length() && has_other(c)) store<2>(first + 4 * c, {{dots[r][c], dots[r][c + 1]}});
        }
    }

    __forceinline__ void leave_deltas(const Matrix& terms) const {
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            f32 delta = 0;
#pragma unroll
            for (int c = 0; c < ENTRIES; ++c) delta += terms[r][c];
            delta = group_sum<4>(delta);
            if (threadIdx.x % 4 == 0 && own(r) < length()) deltas(own(r))[is_column()] = delta;
        }
    }

    // Each weight as the sum of two halves, times a power of two for each row that keeps them within float16's range.
    struct SplitWeights {
        u32 high[TILES][4], low[TILES][4];
        f32 scales[2];

        __forceinline__ SplitWeights(const Matrix& weights) {
#pragma unroll
            for (int r = 0; r < 2; ++r) {
                scales[r] = 1.0f;
                if constexpr (is_same<T, f16>) {
                    f32 largest = 0x1p-16f;
#pragma unroll
                    for (int c = 0; c < ENTRIES; ++c) largest = fmax(largest, fabs(weights[r][c]));
                    scales[r] = __int_as_float(2 * 127 + 14 - (__float_as_int(group_max<4>(largest)) >> 23) << 23);
                }
#pragma unroll
                for (int c = 0; c < ENTRIES; c += 2) {
                    const f32 first = weights[r][c] * scales[r], second = weights[r][c + 1] * scales[r];
                    const u32 pair = high[c / 4][c % 4 + r] = narrow_pair<T>(first, second);
                    low[c / 4][c % 4 + r] = narrow_pair<T>(first - widen(T{u16(pair)}), second - widen(T{u16(pair >> 16)}));
                }
            }
        }
    };

    // The first of the thread's three packs. Entry c of its sums is channel other(c) of the slab.
    __forceinline__ uint4* parked(int slab, int r) const {
        Words* first = arrays.parked + (B::place(RESULT_BAYS) * schedule.result_slabs() + first_parked() + slab) * (arrays.sizes.area() * PARKED_PACKS);
        return reinterpret_cast<uint4*>(first + (pixel(min(own(r), length() - 1)) * PARKED_PACKS + threadIdx.x % 4));
    }

    __forceinline__ T* result(int slab) const {
        const i64 first_channel = i64(item.image) * arrays.sizes.channels_of(features()) + slab * SLAB;
        return arrays.results[B::GRADIENT ? item.work : 0] + (first_channel * arrays.sizes.area() + pixel(top()));
    }

    // Of the 16 threads that take a plane, each writes a whole pack, and one element of the two packs at the ends.
    __forceinline__ void write_planes(int slab) const {
        const int channels = arrays.sizes.channels_of(features()) - slab * SLAB, area = arrays.sizes.area();
#pragma unroll 1
        for (int cell = threadIdx.x; cell < 8 * 16; cell += WARPS * WARP) {
            const int channel = cell / 16, start = misalignment(result(slab) + channel * area), end = start + min(length() - top(), 16 * WARPS);
            const int whole = cell % 16 * 8, lone = cell % 8 + (cell & 8 ? end / 8 * 8 : 0);
            const bool has_whole = whole >= start && whole + 8 <= end, has_lone = lone >= start && lone < end && (cell & 8 ? end >= 8 : start > 0 || end < 8);
            T* const first = result(slab) + (channel * area - start);
#pragma unroll
            for (int i = 0; i < SLAB; i += 8) {
                if (has_whole && channel + i < channels) store<8>(first + whole + i * area, load<8>(shared().planes[channel + i] + whole));
                if (has_lone && channel + i < channels) (first + lone)[i * area] = shared().planes[channel + i][lone];
            }
        }
    }

    // Adds up the line's features with the weights, slab by slab. A row starts from `shares` of the columns' sums.
    template <bool IS_COLUMN> __forceinline__ void spread(const SplitWeights& split, const f32 (&shares)[2]) const {
        const u32 lane = threadIdx.x % WARP, slabs = arrays.sizes.slabs(features());
        const f32 factors[2] = {__frcp_rn(split.scales[0]), __frcp_rn(split.scales[1])};
        u32 words[2][PARKED_PACKS];
        const auto collect = [&](int slab) {
            await_published(shared().parked, slab + 1);
#pragma unroll
            for (int i = 0; i < 6; ++i) {
                const uint4 pack = __ldcs(parked(slab, i / 3) + i % 3 * 4);
                u32* own_words = words[i / 3] + i % 3 * 4;
                own_words[0] = pack.x, own_words[1] = pack.y, own_words[2] = pack.z, own_words[3] = pack.w;
            }
        };
        if (!IS_COLUMN && slabs > 0 && has_pixels()) collect(0);
#pragma unroll 1
        for (u32 slab = 0; slab < slabs; ++slab) {
            await_slab(features(), -1, slab);
            if (threadIdx.x == 0) publish(shared().reached, slab);
            if (has_pixels()) {
                f32 sums[2][SLAB / 4] = {};
#pragma unroll
                for (int i = 0; i < 8 && !IS_COLUMN; ++i) unpark(words[i / 4] + i % 4 * 3, shares[i / 4] * split.scales[i / 4], sums[i / 4] + i % 4 * 4);
#pragma unroll
                for (int i = 0; i < 4 * TILES; ++i) {
                    const int tile = i / 4, c = i % 4 * 4;
                    u32 right[4];
                    load_matrices<true>(right, shared().line[slab % STAGES].address(tile, lane % 16, c / 2 + lane / 16));
#pragma unroll
                    for (int j = 0; j < 4; ++j)
                        multiply_add<T>(sums[0] + c + j % 2 * 2, sums[1] + c + j % 2 * 2, j < 2 ? split.low[tile] : split.high[tile], right + j % 2 * 2);
                }
#pragma unroll
                for (int r = 0; r < 2; ++r) {
                    if constexpr (IS_COLUMN) {
#pragma unroll
                        for (int i = 0; i < 4; ++i) park(sums[r] + 4 * i, factors[r], words[r] + 3 * i);
#pragma unroll
                        for (int i = 0; i < PARKED_PACKS; i += 4)
                            if (own(r) < length()) parked(slab, r)[i] = {words[r][i], words[r][i + 1], words[r][i + 2], words[r][i + 3]};
                    } else {
#pragma unroll
                        for (int c = 0; c < SLAB / 4; ++c)
                            shared().planes[other(c)][own(r) - top() + misalignment(result(0) + other(c % 2) * arrays.sizes.area())] = narrow<T>(sums[r][c] * factors[r]);
                    }
                }
            }
            if constexpr (!IS_COLUMN) {
                sync_workers();
                // Assigning on every path ends the old words' life before the products, which need their registers.
#pragma unroll
                for (int i = 0; i < 2 * PARKED_PACKS; ++i) words[i % 2][i / 2] = 0;
                if (slab + 1 < slabs && has_pixels()) collect(slab + 1);
                write_planes(slab);
            }
        }
    }

    // The clerk's part after the weights, up to the last slab. Gives the counter in which to announce the item.
    __forceinline__ int follow() const {
        if (item.work == SLOPES) return SLOPED;
        const int first = PARKED + first_parked(), last = max(arrays.sizes.slabs(features()) - 1, 0);
        for (int slab = 0; slab < last;) {
            if (is_column()) {
                const int reached = await_published(shared().reached, slab + 1);
                schedule.announce(group, first + slab, reached - slab);
                slab = reached;
            } else {
                schedule.await(group, first + ++slab);
                publish(shared().parked, slab + 1);
            }
        }
        await_published(shared().reached, last);
        return is_column() ? first + last : FINISHED;
    }

    __forceinline__ void prefetch_slopes() const {
        for (int cell = threadIdx.x; cell < length() * (TILES / 2 + 1); cell += WARPS * WARP)
            prefetch(slopes(cell / (TILES / 2 + 1)) + min(cell % (TILES / 2 + 1) * 32, length() - 1));
    }

    __forceinline__ void run(int& counter) const {
        if (is_clerk()) {
            take_notes();
            __syncthreads();
            if (is_first_clerk()) counter = follow();
            return;
        }
        const bool gives_slopes = B::GRADIENT && item.work == SLOPES;
        const int own_input = gives_slopes ? DOUT : owns_keys() ? K : Q, input = gives_slopes ? V : K - own_input;
        start_slabs(input, own_input);
        if (B::GRADIENT && item.work <= DK) prefetch_slopes();
        Matrix weights;
        take_dots(weights, input, own_input);
        if (gives_slopes) {
            sync_workers();
            start_slabs(K, Q);
            if (has_pixels()) leave_slopes(weights);
            take_dots(weights, K, Q);
        }
        __syncthreads();
        if (!gives_slopes) start_slabs(features());
        f32 shares[2] = {1.0f, 1.0f};
        if (has_pixels()) {
#pragma unroll
            for (int i = 0; i < 2 * ENTRIES; ++i)
                if (!has_other(i / 2) || other(i / 2) == (is_column() ? own(i % 2) : -1)) weights[i % 2][i / 2] = -infinity<f32>();
            if (!B::GRADIENT) take_softmax(weights, shares);
            else if (owns_keys()) restore<true>(weights);
            else restore<false>(weights);
            if (gives_slopes) leave_deltas(weights);
        }
        if (gives_slopes) return;
        const SplitWeights split(weights);
        if (is_column()) spread<true>(split, shares);
        else spread<false>(split, shares);
    }
};

template <class T, bool GRADIENT, int ROW_TILES, int COLUMN_TILES, int WARPS, int RESIDENT>
__global__ void __launch_bounds__((WARPS + 1) * WARP, RESIDENT) attend_along_lines(BY_VALUE Arrays<T> arrays) {
    typedef Block<T, GRADIENT, ROW_TILES, COLUMN_TILES, WARPS> B;
    B block{arrays, {arrays.sizes, arrays.counters}, uniform(threadIdx.x / WARP)};
    for (int counter = -1;;) {
        if (B::is_first_clerk()) B::shared().item = block.schedule.draw();
        __syncthreads();
        if (B::is_first_clerk() && counter >= 0) block.schedule.announce(block.group, counter);
        const Item& drawn = B::shared().item;
        block.item = {Work(uniform(drawn.work)), bool(uniform(drawn.is_column)), uniform(drawn.image), uniform(drawn.index)};
        const Work work = block.item.work;
        if (work == NOTHING) return;
        block.group = block.item.image / arrays.sizes.group_images;
        // One thread waits until the item's bay is free, and another for what it reads.
        if (threadIdx.x < (work == STAGE ? 1 : 2)) {
            const int bays = work == STAGE ? STAGING_BAYS : RESULT_BAYS;
            block.schedule.await(block.group - (threadIdx.x == 0 ? bays : 0), threadIdx.x == 0 ? FINISHED : work <= DK ? SLOPED : STAGED);
        }
        if (threadIdx.x == 0) B::shared().reached = 0, B::shared().parked = 1;
        __syncthreads();
        if (work == STAGE && !block.is_clerk()) block.stage();
        else if (work == STAGE) await_published(B::shared().reached, 1), counter = STAGED;
        else if constexpr (ROW_TILES == COLUMN_TILES) LineItem<B, ROW_TILES, BOTH>{block}.run(counter);
        else if (block.item.is_column) LineItem<B, COLUMN_TILES, COLUMNS>{block}.run(counter);
        else LineItem<B, ROW_TILES, ROWS>{block}.run(counter);
    }
}
