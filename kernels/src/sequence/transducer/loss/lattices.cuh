// The inputs and workspace of the loss. `mod.rs` explains the passes and the skewed slots.

#define IMPOSSIBLE (-infinity<f64>())

template <class W> struct alignas(2 * sizeof(W)) Edges { W blank, label; };

struct Cell {
    bool is_valid;
    i64 index;  // Of its item.
    Item item;
    i64 frame, step;
    i64 slot, later_slot;  // The second is of the cell a frame later, which the cell a step later follows.

    __forceinline__ bool has_label() const { return step + 1 < item.steps; }
};

template <class W> struct Lattices {
    Items items;
    LossOptions options;
    Integers labels;
    i64 max_labels, classes;
    Normalizer<W>* normalizers;
    Edges<W>* edges;
    f64 *paths, *log_likelihoods;

    __forceinline__ f64* alpha() const { return paths; }
    __forceinline__ f64* beta() const { return paths + items.rows; }

    __forceinline__ i64 label(i64 index, i64 step) const {
        return options.checked_label(items.fault, labels[index * max_labels + step], classes, index, step);
    }

    __forceinline__ Cell cell(i64 row) const {
        const i64 index = row < items.rows ? items.owner(row) : items.batch;
        if (index == items.batch) return {};
        const Item item = items[index];
        const i64 frame = (row - item.first_row) / item.pitch, step = row - item.row(frame, 0);
        if (frame >= item.frames || step >= item.steps) return {};
        const i64 line = (frame + step) % item.frames, first = item.first_row + step;
        const i64 later_line = line + 1 == item.frames ? 0 : line + 1;
        return {true, index, item, frame, step, first + line * item.steps, first + later_line * item.steps};
    }
};
