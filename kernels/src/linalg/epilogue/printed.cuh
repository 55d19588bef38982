// The host prints `Formula`, `Inputs`, `MapIndex` and the `MAP_` constants before this file. Mirrors `DeviceMap` in cuda.rs.
template <> struct EpilogueMap<true> {
    void* arrays[MAP_INPUTS];
    Nest<MAP_INPUTS, MAP_LOOPS> nest;
    Formula formula;

    // `results` are the elements from `first` on, which is a multiple of LANES. MAP_LANES divides LANES.
    template <class T, class Output, int LANES>
    __forceinline__ void convert(const Pack<T, LANES>& results, Pack<Output, LANES>& outputs, i64 first) const {
#pragma unroll
        for (int start = 0; start < LANES; start += MAP_LANES) {
            MapIndex at[MAP_INPUTS] = {};
            nest.advance(MapIndex(first + start), at);
            Inputs<MAP_LANES> inputs;
            inputs.load(arrays, at);
#pragma unroll
            for (int lane = 0; lane < MAP_LANES; ++lane) {
                // The result is not in memory yet. The compiler drops the load that this overwrites.
                inputs.in0[lane] = results[start + lane];
                formula.apply(NoFault{} INPUT_LANES(inputs, lane), outputs[start + lane]);
            }
        }
    }

    template <class Same> __forceinline__ void apply(Same& results, i64 first) const { convert(results, results, first); }

    // Starts bringing what the map reads for element `first` into the L2 cache.
    __forceinline__ void prefetch(i64 first) const {
        MapIndex at[MAP_INPUTS] = {};
        nest.advance(MapIndex(first), at);
#pragma unroll
        for (int input = 1; input < MAP_INPUTS; ++input)
            if (MAP_STREAMED_BYTES[input])
                asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<u8*>(arrays[input]) + i64(at[input]) * MAP_STREAMED_BYTES[input]));
    }
};
