// Accesses to arrays that pass through the cache once.

// A store that the cache evicts first.
template <class T, int LANES> __forceinline__ void store_streaming(T* first, const Pack<T, LANES>& pack) {
    constexpr int BYTES = sizeof(pack);
    typedef Conditional<BYTES == 4, u32, Conditional<BYTES == 2, u16, u8>> Narrow;
    typedef Conditional<BYTES == 16, uint4, Conditional<BYTES == 8, u64, Narrow>> Bits;
    Bits bits;
    memcpy(&bits, &pack, BYTES);
    __stcs(reinterpret_cast<Bits*>(first), bits);
}

// Starts copying a pack to shared memory. The hardware does that for no fewer than 4 bytes.
template <class T, int LANES> __forceinline__ void fetch_pack(Pack<T, LANES>& shared, const T* first) {
    constexpr int BYTES = sizeof(shared);
    const u32 target = u32(__cvta_generic_to_shared(&shared));
    if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(first) : "memory");
    else if constexpr (BYTES >= 4)
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(target), "l"(first), "n"(BYTES) : "memory");
    else
        shared = load<LANES>(first);
}

// The normaliser of a row that GROUP threads of a warp share, in one pass. Every thread of the warp must call it.
template <int GROUP, int PACKS, class T>
__forceinline__ Normalizer<Wide<T>> stream_normalizer(const T* x, i64 first, i64 len) {
    typedef Wide<T> W;
    constexpr int LANES = 16 / sizeof(T);
    const auto shift_for = [](W largest) { return largest == -infinity<W>() ? W(0) : largest; };
    const i64 head = min(len, -first & (LANES - 1)), body = (len - head) / LANES * LANES;
    const int member = threadIdx.x % GROUP;
    W largest = -infinity<W>(), sum = 0;
    const auto raise_to = [&](W raised) {
        sum *= probability(largest - shift_for(raised));
        return shift_for(largest = raised);
    };

    for (i64 at = member * LANES; at < body; at += PACKS * GROUP * LANES) {
        // Packs past the row repeat the first, since branches would make loads wait for each other.
        const auto is_in_row = [&](int pack) { return at + pack * GROUP * LANES < body; };
        Pack<T, LANES> packs[PACKS];
#pragma unroll
        for (int pack = 0; pack < PACKS; ++pack)
            packs[pack] = load<LANES>(x + first + head + at + (is_in_row(pack) ? pack * GROUP * LANES : 0));
        W raised = largest;
#pragma unroll
        for (int i = 0; i < PACKS * LANES; ++i) raised = fmax(raised, widen(packs[i / LANES][i % LANES]));
        const W shift = raise_to(raised);
#pragma unroll
        for (int pack = 0; pack < PACKS; ++pack) {
            W part = 0;
#pragma unroll
            for (int lane = 0; lane < LANES; ++lane) part += probability(widen(packs[pack][lane]) - shift);
            if (is_in_row(pack)) sum += part;
        }
    }
    for (int ragged = member; ragged < int(len - body); ragged += GROUP) {
        const W score = widen(x[first + ragged + (ragged < head ? 0 : body)]), shift = raise_to(fmax(largest, score));
        sum += probability(score - shift);
    }
    const W shift = raise_to(group_max<GROUP>(largest));
    sum = group_sum<GROUP>(sum);
    return {shift, sum == 0 ? sum : log(sum)};
}
