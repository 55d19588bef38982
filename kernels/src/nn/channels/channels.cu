// The sums that `Walk` describes. A block takes one split of one group of channels.

struct ChannelJob {
    const void* arrays[2];  // x and w.
    const f64* centres;
    f64* sums;
    i64 channel_strides[2];
    i64 channels, positions, span;
    i64 width;  // How many threads lie side by side over a group's channels: a power of two, at most a warp.
    i64 groups;
    // The elements of each run that lie before and after its packs. The nest and `positions` leave them out.
    i64 edge, runs;
};

// How many elements lie between `element` and the next start of a pack.
template <int LANES, class T> __forceinline__ int to_alignment(const T* element) {
    return -int(reinterpret_cast<u64>(element) / sizeof(T) % LANES) & (LANES - 1);
}

// Adds up `value` over the threads that share a column. Those of the first row get the result.
template <int THREADS> __forceinline__ f64 column_sum(f64 value, int width) {
    __shared__ f64 by_thread[THREADS];
    for (int distance = WARP / 2; distance >= width; distance /= 2) value += __shfl_xor_sync(ALL_LANES, value, distance);
    by_thread[threadIdx.x] = value;
    __syncthreads();
    if (int(threadIdx.x) < width)
        for (int warp = 1; warp < THREADS / WARP; ++warp) value += by_thread[warp * WARP + threadIdx.x];
    __syncthreads();
    return value;
}

// A pack holds neighbouring channels if ACROSS, and else neighbouring positions.
template <class T, int LANES, bool ACROSS, bool WEIGHTED, class Index, int THREADS, int LOOPS>
__global__ void __launch_bounds__(THREADS) channel_sums(BY_VALUE ChannelJob job, BY_VALUE Nest<2, LOOPS> nest) {
    constexpr int OWN_CHANNELS = ACROSS ? LANES : 1, PACK_POSITIONS = ACROSS ? 1 : LANES;
    constexpr int PACKS = LANES == 1 ? 8 : 4;
    const int width = ACROSS ? int(job.width) : 1;
    // Blocks run from the end of the array to its start, where the next pass then finds data still in the L2 cache.
    const u32 block = gridDim.x - 1 - blockIdx.x, split = block / u32(job.groups);
    const i64 channel = (i64(block % u32(job.groups)) * width + threadIdx.x % width) * OWN_CHANNELS;
    const bool is_active = channel < job.channels;
    const T* x = static_cast<const T*>(job.arrays[0]) + channel * job.channel_strides[0];
    const T* w = static_cast<const T*>(job.arrays[1]) + channel * job.channel_strides[1];

    f64 centres[OWN_CHANNELS], plain[OWN_CHANNELS] = {}, products[OWN_CHANNELS] = {};
#pragma unroll
    for (int own = 0; own < OWN_CHANNELS; ++own) centres[own] = job.centres && is_active ? job.centres[channel + own] : 0;

    const auto add = [&](int own, T x, T w) {
        const f64 deviation = f64(widen(x)) - centres[own], weight = WEIGHTED ? f64(widen(w)) : deviation;
        plain[own] += weight;
        products[own] += weight * deviation;
    };

    const Index step = THREADS / width * PACK_POSITIONS;
    const Index end = is_active ? Index(min(job.positions, (split + 1) * job.span)) : 0;
    for (Index at = Index(split * job.span) + threadIdx.x / width * PACK_POSITIONS; at < end; at += PACKS * step) {
        Pack<T, LANES> xs[PACKS], ws[PACKS] = {};
#pragma unroll
        for (int pack = 0; pack < PACKS; ++pack) {
            // Past the end, the first pack is read again, so that no branch keeps the loads apart.
            Index offsets[2] = {};
            nest.advance(at + pack * step < end ? at + pack * step : at, offsets);
            const int skipped = to_alignment<PACK_POSITIONS>(x + offsets[0]);
            xs[pack] = load<LANES>(x + offsets[0] + skipped);
            if constexpr (WEIGHTED) ws[pack] = load<LANES>(w + offsets[1] + skipped);
        }
#pragma unroll
        for (int pack = 0; pack < PACKS; ++pack) {
            if (at + pack * step >= end) break;
#pragma unroll
            for (int lane = 0; lane < LANES; ++lane) add(ACROSS ? lane : 0, xs[pack][lane], ws[pack][lane]);
        }
    }

    if (PACK_POSITIONS > 1 && job.edge > 0) {
        const Index edge = Index(job.edge), body = Index(nest.loops[0].extent.value);
        const Index threads = Index(gridDim.x / u32(job.groups)) * THREADS;
        for (Index at = Index(split) * THREADS + threadIdx.x; at < Index(job.runs) * edge; at += threads) {
            Index offsets[2] = {}, column = at % edge;
            nest.advance(at / edge * body, offsets);
            if (column >= to_alignment<PACK_POSITIONS>(x + offsets[0])) column += body;
            add(0, x[offsets[0] + column], w[offsets[1] + column]);
        }
    }

    f64* sums = job.sums + 2 * i64(split) * job.channels + channel;
#pragma unroll
    for (int own = 0; own < OWN_CHANNELS; ++own) {
        const f64 first = column_sum<THREADS>(plain[own], width), second = column_sum<THREADS>(products[own], width);
        if (int(threadIdx.x) < width && is_active) sums[own] = first, sums[job.channels + own] = second;
    }
}

template <class T, int THREADS>
__global__ void nonzero_gamma(const T* gamma, f64* copy, i64 channels, BY_VALUE Fault fault) {
    i64 first_zero = channels;
    for (i64 channel = threadIdx.x; channel < channels; channel += THREADS) {
        copy[channel] = widen(gamma[channel]);
        if (copy[channel] == 0) first_zero = min(first_zero, channel);
    }
    first_zero = group_reduce<THREADS>(first_zero, [](i64 a, i64 b) { return min(a, b); });
    if (threadIdx.x == 0 && first_zero < channels)
        fault.raise("gamma is 0 in channel {}, so y holds no trace of x; "
                    "use sync_batchnorm with sync_batchnorm_bp and expectation_bp", first_zero);
}
