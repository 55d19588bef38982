// How the persistent kernel shares out its work, and what each piece waits for.
//
// Blocks draw numbered tickets, each for one item of a job. An item only waits for items with earlier tickets, so the
// kernel ends however few of its blocks run at once. Images go through the jobs in groups, a turn of tickets for each, and
// the groups take turns at a few bays of scratch memory.

// Channels are taken this many at a time.
constexpr int SLAB = 64;
// As in persistent.rs.
constexpr int STAGING_BAYS = 4, RESULT_BAYS = 2;
// An item stages this many runs of a slab, each with a pixel for each thread.
constexpr int STAGED_RUNS = 3;

enum { Q, K, V, DOUT };
// The first four give a result, and the first three are numbered as the input whose gradient that is.
enum Work { DQ, DK, DV, OUT, SLOPES, STAGE, NOTHING };
// A group's counters of finished items. From PARKED on there is one for each slab of the results.
enum { STAGED, SLOPED, FINISHED, PARKED };

struct Job {
    Work work;
    bool is_column;
    // How many turns after its staging a group has this job.
    int lag;
};

struct Item {
    Work work;
    bool is_column;
    int image, index;
};

// Mirrors `Sizes` in persistent.rs.
struct Sizes {
    i32 images, height, width, channels[2], group_images;

    __forceinline__ int area() const { return height * width; }
    __forceinline__ int channels_of(int input) const { return input < V ? channels[0] : channels[1]; }
    __forceinline__ int slabs(int input) const { return (channels_of(input) + SLAB - 1) / SLAB; }
    // The inputs' slabs are numbered in one sequence.
    __forceinline__ int first_slab(int input) const { return min(input, V) * slabs(Q) + max(input - V, 0) * slabs(V); }
};

// Lines have up to ROW_TILES or COLUMN_TILES tiles of 16 pixels, of which an item takes WARPS.
template <bool GRADIENT, int ROW_TILES, int COLUMN_TILES, int WARPS> struct Schedule {
    const Sizes& sizes;
    // The next ticket, and then the counters of each group.
    u32* counters;

    static __forceinline__ constexpr int parts(bool is_column) { return ((is_column ? COLUMN_TILES : ROW_TILES) + WARPS - 1) / WARPS; }
    __forceinline__ int staged_slabs() const { return sizes.first_slab(GRADIENT ? DOUT + 1 : DOUT); }
    __forceinline__ int result_slabs() const { return GRADIENT ? sizes.first_slab(DOUT) : max(sizes.slabs(V), 1); }
    __forceinline__ int line_items(bool is_column) const { return (is_column ? sizes.width : sizes.height) * parts(is_column); }
    __forceinline__ int slab_items() const { return (sizes.area() - 1) / (STAGED_RUNS * WARPS * WARP) + 1; }
    __forceinline__ int staging_items() const { return staged_slabs() * slab_items(); }
    __forceinline__ int items(const Job& job) const { return job.work == STAGE ? staging_items() : line_items(job.is_column); }

    template <int JOBS> __forceinline__ Item draw(const Job (&jobs)[JOBS]) const {
        int turn_items = 0, last_lag = 0;
#pragma unroll
        for (const Job& job : jobs) turn_items += sizes.group_images * items(job), last_lag = max(last_lag, job.lag);
        while (true) {
            const int ticket = atomicAdd(counters, 1), turn = ticket / turn_items;
            if ((turn - last_lag) * sizes.group_images >= sizes.images) return {NOTHING, false, 0, 0};
            Job own = jobs[0];
            int rest = ticket % turn_items;
#pragma unroll
            for (int i = 1, end = 0; i < JOBS; ++i) {
                end += sizes.group_images * items(jobs[i - 1]);
                if (ticket % turn_items >= end) own = jobs[i], rest = ticket % turn_items - end;
            }
            const int image = (turn - own.lag) * sizes.group_images + rest / items(own);
            if (image >= 0 && image < sizes.images) return {own.work, own.is_column, image, rest % items(own)};
        }
    }

    // Other jobs lie between those that wait for each other, so that they seldom have to.
    __forceinline__ Item draw() const {
        if constexpr (GRADIENT)
            return draw({{STAGE, false, 0}, {DV, true, 1}, {DQ, true, 2}, {DK, true, 2}, {SLOPES, true, 1}, {DV, false, 1}, {DQ, false, 2}, {DK, false, 2}, {SLOPES, false, 1}});
        else
            return draw({{STAGE, false, 0}, {OUT, true, 1}, {OUT, false, 1}});
    }

    __forceinline__ u32* counter(int group, int which) const { return counters + 1 + group * (PARKED + result_slabs()) + which; }

    // Waits until every item of `group` that counts in `which` has been announced.
    __forceinline__ void await(int group, int which) const {
        if (group < 0) return;
        const int per_image = which == STAGED     ? staging_items()
                              : which == SLOPED   ? line_items(false) + line_items(true)
                              : which == FINISHED ? line_items(false) * (GRADIENT ? 3 : 1)
                                                  : line_items(true);
        const u32 wanted = per_image * min(sizes.group_images, sizes.images - group * sizes.group_images);
        for (u32 count;; __nanosleep(100)) {
            asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(counter(group, which)) : "memory");
            if (count >= wanted) return;
        }
    }

    // Counts an item in `count` counters from `which` on, with all that the thread knows its block to have read and written.
    __forceinline__ void announce(int group, int which, int count = 1) const {
        asm volatile("fence.acq_rel.gpu;" ::: "memory");
        for (int i = 0; i < count; ++i) atomicAdd(counter(group, which + i), 1);
    }
};
