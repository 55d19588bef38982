// Mirrors mod.rs.
struct RoiAlign {
    i64 batch, image[2], channels, bins[2], samples;
    f64 scale;
    bool is_aligned, is_max;
};

// One side of a bin. `axis` is 0 for y and 1 for x, while a box is x1, y1, x2, y2.
template <class T> struct Side {
    Wide<T> start, length;
    i64 samples, extent;

    __forceinline__ Side(const RoiAlign& job, const T* corners, int axis, i64 bin) {
        const Wide<T> scale = Wide<T>(job.scale), shift = Wide<T>(job.is_aligned ? 0.5 : 0.0);
        const Wide<T> first = widen(corners[1 - axis]) * scale - shift;
        const Wide<T> whole = widen(corners[3 - axis]) * scale - shift - first;
        length = (job.is_aligned ? whole : fmax(whole, Wide<T>(1))) / Wide<T>(job.bins[axis]);
        start = first + Wide<T>(bin) * length;
        samples = job.samples > 0 ? job.samples : convert<i64>(fmax(ceil(length), Wide<T>(0)));
        extent = job.image[axis];
    }

    // Finds the two pixels around a sample and their weights, unless it is far outside the image.
    __forceinline__ bool neighbours(i64 sample, i64* pixels, Wide<T>* weights) const {
        Wide<T> at = start + (Wide<T>(sample) + Wide<T>(0.5)) * length / Wide<T>(samples);
        if (!(at >= -1 && at <= Wide<T>(extent))) return false;
        at = fmin(fmax(at, Wide<T>(0)), Wide<T>(extent - 1));
        pixels[0] = i64(at) < extent ? i64(at) : extent - 1;
        pixels[1] = pixels[0] + 1 < extent ? pixels[0] + 1 : pixels[0];
        weights[1] = at - floor(at), weights[0] = 1 - weights[1];
        return true;
    }
};

// A thread pools one channel of one bin.
template <class T, int MOST_SAMPLES>
__global__ void roi_align(const T* __restrict__ x, const T* __restrict__ boxes, Integers images, T* __restrict__ y,
                          i64 len, BY_VALUE RoiAlign job, BY_VALUE Fault fault) {
    const i64 at = global_thread();
    if (at >= len) return;
    const i64 bin = at / job.channels, line = bin / job.bins[1], number = line / job.bins[0], image = images[number];
    const Side<T> down(job, boxes + 4 * number, 0, line % job.bins[0]);
    const Side<T> across(job, boxes + 4 * number, 1, bin % job.bins[1]);
    y[at] = narrow<T>(0);
    if (image < 0 || image >= job.batch)
        return fault.raise("box {} is in image {}, but there are {}", number, image, job.batch);
    if (down.samples > MOST_SAMPLES || across.samples > MOST_SAMPLES)
        return fault.raise("box {} needs over {} samples along a bin", number, MOST_SAMPLES);
    if (down.samples * across.samples == 0) return;
    x += image * job.image[0] * job.image[1] * job.channels + at % job.channels;

    Wide<T> pooled = job.is_max ? -infinity<Wide<T>>() : Wide<T>(0);
    // A large bin's sum moves here in parts.
    f64 earlier = 0;
    u32 taken = 0;
    for (i64 i = 0; i < down.samples; ++i) {
        for (i64 j = 0; j < across.samples; ++j) {
            if (!job.is_max && ++taken % 64 == 0) earlier += pooled, pooled = 0;
            i64 rows[2], columns[2];
            Wide<T> u[2], v[2];
            if (!down.neighbours(i, rows, u) || !across.neighbours(j, columns, v)) {
                if (job.is_max && pooled < 0) pooled = 0;
                continue;
            }
#pragma unroll
            for (int corner = 0; corner < 4; ++corner) {
                const i64 pixel = rows[corner / 2] * job.image[1] + columns[corner % 2];
                const Wide<T> term = u[corner / 2] * v[corner % 2] * widen(x[pixel * job.channels]);
                if (!job.is_max) pooled += term;
                else if (term > pooled || term != term) pooled = term;
            }
        }
    }
    if (taken >= 64) pooled = Wide<T>(earlier + pooled);
    y[at] = narrow<T>(job.is_max ? pooled : pooled / Wide<T>(down.samples * across.samples));
}
