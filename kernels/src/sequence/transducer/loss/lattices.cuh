// The inputs and workspace of the losses. `mod.rs` explains the passes, the skewed slots and the kinds of lattice.

#define IMPOSSIBLE (-infinity<f64>())

template <class W> struct alignas(2 * sizeof(W)) Edges { W blank, label; };

struct Arcs {
    f64 delay_penalty, fastemit_lambda, sigma;
    i64 duration_count;
    u32 durations[32];
    bool is_modified;

    // Whether the item's lattice is swept with only its blanks counted as frames.
    __forceinline__ bool shears(const Item& item) const { return is_modified && item.steps > 1; }

    __forceinline__ Item swept(Item item) const {
        if (shears(item)) item.frames = max(0ll, item.frames + 2 - item.steps);
        return item;
    }
};

struct Cell {
    bool is_valid;
    i64 index;  // Of its item.
    Item item;  // As it is swept, to which `frame` refers.
    i64 frame, step;
    i64 line, slot;
    i64 earliness;  // Twice the frames by which it comes before its item's middle.

    __forceinline__ bool has_label() const { return step + 1 < item.steps; }

    // The slot in this step that is `diagonals` later, which may be from -frames to frames.
    __forceinline__ i64 slot_after(i64 diagonals) const {
        const i64 moved = line + diagonals;
        return slot + (diagonals + (moved < 0 ? item.frames : moved >= item.frames ? -item.frames : 0)) * item.steps;
    }
};

template <class W> struct Lattices {
    Items items;
    LossOptions options;
    Arcs arcs;
    Integers labels, starts;
    i64 max_labels, classes, score_rows;
    i64 width;  // Of a pruned lattice's band, and otherwise 0.
    Normalizer<W>* normalizers;
    Edges<W>* edges;
    f64 *paths, *log_likelihoods;
    W* durations;

    __forceinline__ f64* alpha() const { return paths; }
    __forceinline__ f64* beta() const { return paths + items.rows; }
    __forceinline__ W& duration(int which, i64 slot) const { return durations[which * items.rows + slot]; }

    __forceinline__ i64 label(i64 index, i64 step) const {
        const i64 tokens = classes - arcs.duration_count;
        return options.checked_label(items.fault, labels[index * max_labels + step], tokens, index, step);
    }

    // A bad start is reported and read as 0.
    __forceinline__ i64 start(i64 index, const Item& item, i64 time) const {
        const i64 at = index * items.max_frames + time, start = starts[at], least = time > 0 ? starts[at - 1] : 0;
        const i64 most = min(max(0ll, items.max_steps - width), item.steps - 1);
        if (start < 0 || start > most) items.fault.raise("`starts` of item {} has {}, but must be from 0 to {}", index, start, most);
        else if (start < least && least <= most) items.fault.raise("`starts` of item {} falls from {} to {}", index, least, start);
        else return start;
        return 0;
    }

    // It is not valid if `row` is padding, or if no path can pass through it.
    __forceinline__ Cell cell(i64 row) const {
        if (row >= score_rows) return {};
        const i64 index = width > 0 ? row / (items.max_frames * width) : items.owner(row);
        if (index == items.batch) return {};
        const Item given = items[index], item = arcs.swept(given);
        const i64 pitch = width > 0 ? width : item.pitch;
        const i64 within = row - (width > 0 ? index * items.max_frames * width : item.first_row), time = within / pitch;
        if (time >= given.frames) return {};
        const i64 step = within - time * pitch + (width > 0 ? start(index, item, time) : 0);
        const i64 frame = arcs.is_modified ? time - step : time;
        if (u64(frame) >= u64(item.frames) || step >= item.steps) return {};
        const i64 line = (frame + step) % item.frames;
        return {true, index, item, frame, step, line, item.first_row + line * item.steps + step, given.frames - 1 - 2 * time};
    }

    // What the weights of a cell's blank and its label have beside their log-probabilities.
    __forceinline__ Edges<W> bonuses(const Cell& cell) const {
        return {W(-arcs.sigma), W(arcs.delay_penalty * 0.5 * cell.earliness - arcs.sigma)};
    }

    // β of what a cell's blank and its label lead to, if they move on by these numbers of frames.
    __forceinline__ Edges<f64> after(const Cell& cell, i64 by_blank, i64 by_label) const {
        const i64 left = cell.item.frames - cell.frame;
        const bool blank_lands = by_blank > 0 && by_blank < left, label_lands = cell.has_label() && by_label < left;
        const f64 at_end = by_blank == left && !cell.has_label() ? 0.0 : IMPOSSIBLE;
        return {blank_lands ? beta()[cell.slot_after(by_blank)] : at_end,
                label_lands ? beta()[cell.slot_after(by_label + 1) + 1] : IMPOSSIBLE};
    }

    // The sums over the paths that leave a cell by a blank and by a label, with one of the durations.
    __forceinline__ Edges<f64> leaving(const Cell& cell, int which) const {
        const Edges<f64> rest = after(cell, arcs.durations[which], arcs.durations[which]);
        const Edges<W> tokens = edges[cell.slot];
        const f64 held = duration(which, cell.slot);
        return {tokens.blank + held + rest.blank, tokens.label + held + rest.label};
    }
};
