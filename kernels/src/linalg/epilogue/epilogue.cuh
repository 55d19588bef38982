// The map that a kernel applies to its results before it stores them. If there is one, the host prints
// `EpilogueMap<true>` after this file, from printed.cuh.
template <bool EXISTS> struct EpilogueMap {
    u64 unused;

    template <class T, int LANES> __forceinline__ void apply(Pack<T, LANES>&, i64) const {}
    template <class Same> __forceinline__ void convert(const Same& results, Same& outputs, i64) const { outputs = results; }
    __forceinline__ void prefetch(i64) const {}
};

template <class Map, class T> __forceinline__ T mapped(const Map& map, T result, i64 at) {
    Pack<T, 1> pack = {{result}};
    map.apply(pack, at);
    return pack[0];
}
