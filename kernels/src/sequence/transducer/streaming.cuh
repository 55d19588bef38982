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
