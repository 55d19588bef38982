// The host prints `Formula`, `Inputs`, `MapIndex` and the `MAP_` constants before this file. Mirrors `DeviceMap` in cuda.rs.
template <> struct EpilogueMap<true> {
    void* arrays[MAP_INPUTS];
    Nest<MAP_INPUTS, MAP_LOOPS> nest;
    Formula formula;

    // `results` are the elements from `first` on, which is a multiple of LANES. MAP_LANES divides LANES.
    template <class T, int LANES> __forceinline__ void apply(Pack<T, LANES>& results, i64 first) const {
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
                formula.apply(NoFault{} INPUT_LANES(inputs, lane), results[start + lane]);
            }
        }
    }
};
