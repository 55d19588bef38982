// The batch as the kernels see it. An item's pairs of states are cut into strips of a warp's width, and the
// workspace is laid out by strip.

// `ctc/mod.rs` declares and explains these two.
struct Sizes {
    i64 frames, batch, classes;
    bool time_major;

    __forceinline__ i64 rows() const { return frames * batch; }
    __forceinline__ i64 row(i64 item, i64 frame) const { return time_major ? frame * batch + item : item * frames + frame; }
};

struct LabelSizes {
    i64 count, width;
    bool is_concatenated;
};

// The row of the scores that this thread shares with the rest of its group. Threads past the last row must still
// join in reductions.
template <int GROUP> struct Place {
    i64 row, item, frame;
    bool exists;

    __forceinline__ Place(const Sizes& sizes) : row(global_thread() / GROUP), exists(row < sizes.rows()) {
        const i64 inner = sizes.time_major ? sizes.batch : sizes.frames, outer = row / inner;
        item = sizes.time_major ? row - outer * inner : outer;
        frame = sizes.time_major ? outer : row - outer * inner;
    }
};

// The flags here and in `Label` are wide so as to leave no padding, which copies would read though nothing wrote it.
struct alignas(16) Item {
    i64 frames, first_strip;
    i64 labels;  // 0 if they do not fit.
    i64 labels_fit;

    __forceinline__ i64 strips() const { return labels / WARP + 1; }
};

// The label of one pair. Positions fit 32 bits, since the workspace grows with their square.
struct alignas(16) Label {
    i64 value;
    i32 next_alike;  // The position of the next label of this class, or 0.
    u16 is_first_alike;
    u16 can_skip_to;  // Whether a path may come straight from the label before.

    __forceinline__ bool is_unique() const { return is_first_alike && next_alike == 0; }
};
