// Put before every kernel. NVRTC comes without headers, so kernels include nothing.
// Functions need no `__device__`: that is the default execution space.
// Users' kernels rely on the dtypes' names, `widen`, `narrow` and `global_thread`.

// Most kernels leave some of this unused, and warnings of that would bury a real error.
#pragma nv_diag_suppress 177

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

// Halves are storage only: `widen` them to compute.
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <bool CONDITION, class A, class B> struct Choose { typedef A Type; };
template <class A, class B> struct Choose<false, A, B> { typedef B Type; };
template <bool CONDITION, class A, class B> using Conditional = typename Choose<CONDITION, A, B>::Type;

template <class T> constexpr bool is_half = is_same<T, f16> || is_same<T, bf16>;
template <class T> constexpr bool is_float = is_half<T> || is_same<T, f32> || is_same<T, f64>;

// The type that arithmetic on T is done in.
template <class T> using Wide = Conditional<is_half<T>, f32, T>;

template <class T> __forceinline__ T infinity() { return T(__uint_as_float(0x7f800000u)); }

template <class T> __forceinline__ Wide<T> widen(T x) {
    if constexpr (is_same<T, f16>) {
        f32 wide;
        asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
        return wide;
    } else if constexpr (is_same<T, bf16>) {
        return __uint_as_float(u32(x.bits) << 16);
    } else {
        return x;
    }
}

template <class T> __forceinline__ T narrow(Wide<T> wide) {
    T x;
    if constexpr (is_same<T, f16>) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(x.bits) : "f"(wide));
    else if constexpr (is_same<T, bf16>) asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(x.bits) : "f"(wide));
    else x = wide;
    return x;
}

// Narrows so that narrowing again to a half gives what one rounding would.
__forceinline__ f32 round_to_odd(f64 wide) {
    const f32 nearest = f32(wide);
    if (f64(nearest) == wide || wide != wide) return nearest;
    return __uint_as_float((__float_as_uint(nearest) - (fabs(f64(nearest)) > fabs(wide))) | 1);
}

// The `cast` op: integers wrap, floats saturate, NaN gives 0, and anything but zero is true.
template <class To, class From> __forceinline__ To convert(From x) {
    if constexpr (is_same<To, From>) {
        return x;
    } else if constexpr (is_half<From>) {
        return convert<To>(widen(x));
    } else if constexpr (is_half<To>) {
        if constexpr (is_same<From, f32> || sizeof(From) <= 2) return narrow<To>(f32(x));
        else return narrow<To>(round_to_odd(f64(x)));
    } else if constexpr (is_same<From, f32> && (is_same<To, i8> || is_same<To, u8>)) {
        i32 whole;
        if constexpr (is_same<To, i8>) asm("cvt.rzi.s8.f32 %0, %1;" : "=r"(whole) : "f"(x));
        else asm("cvt.rzi.u8.f32 %0, %1;" : "=r"(whole) : "f"(x));
        return To(whole);
    } else if constexpr (is_float<From> && !is_float<To> && !is_same<To, bool>) {
        constexpr bool is_signed = To(-1) < To(0);
        constexpr To highest = To(~0ull >> (64 - 8 * sizeof(To) + is_signed));
        constexpr To lowest = To(is_signed ? ~highest : 0);
        return x != x ? To(0) : x <= From(lowest) ? lowest : x >= From(highest) ? highest : To(x);
    } else {
        return To(x);
    }
}

// Consecutive elements that move in one access of up to 16 bytes. The address must be aligned to the pack.
template <class T, int LANES> struct alignas(sizeof(T) * LANES < 16 ? sizeof(T) * LANES : 16) Pack {
    T lanes[LANES];
    __forceinline__ T& operator[](int lane) { return lanes[lane]; }
    __forceinline__ const T& operator[](int lane) const { return lanes[lane]; }
};

template <int LANES, class T> __forceinline__ Pack<T, LANES> load(const T* first) {
    return *reinterpret_cast<const Pack<T, LANES>*>(first);
}

template <int LANES, class T> __forceinline__ void store(T* first, const Pack<T, LANES>& pack) {
    *reinterpret_cast<Pack<T, LANES>*>(first) = pack;
}

__forceinline__ i64 global_thread() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

// A kernel that is launched `overlapping` may start while earlier ones still run. Each of its threads must await the
// previous kernel before it touches an array or returns. Once that one has ended, so have all before it.
__forceinline__ void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Once each block has called this or ended, an `overlapping` kernel after this one may start.
__forceinline__ void allow_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// How a short kernel begins, so that its own launch and the next are both hidden.
__forceinline__ void follow_previous_kernel() {
    allow_next_kernel();
    await_previous_kernel();
}

// Combines `value` over each aligned group of GROUP threads, a power of two, and gives all of them the result.
// Every thread of the block must call it.
template <int GROUP, class T, class Combine> __forceinline__ T group_reduce(T value, Combine combine) {
#pragma unroll
    for (int distance = (GROUP < WARP ? GROUP : WARP) / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    if constexpr (GROUP > WARP) {
        __shared__ T by_warp[WARP];
        if (threadIdx.x % WARP == 0) by_warp[threadIdx.x / WARP] = value;
        __syncthreads();
        const int first = threadIdx.x / GROUP * (GROUP / WARP);
        value = group_reduce<GROUP / WARP>(by_warp[first + threadIdx.x % (GROUP / WARP)], combine);
        __syncthreads();
    }
    return value;
}

template <int GROUP, class T> __forceinline__ T group_sum(T value) {
    return group_reduce<GROUP>(value, [](T a, T b) { return a + b; });
}

// Ignores NaN.
template <int GROUP, class T> __forceinline__ T group_max(T value) {
    return group_reduce<GROUP>(value, [](T a, T b) { return fmax(a, b); });
}

// A dense array of any integer dtype, for lengths, labels and indices. Null stands for an absent input.
struct Integers {
    const void* first;
    i64 signed_width;  // Bytes per element, negated for signed dtypes.

    // A uint64 above the largest int64 saturates, so that it still fails a range check.
    __forceinline__ i64 operator[](i64 index) const {
        switch (int(signed_width)) {
            case -8: return static_cast<const i64*>(first)[index];
            case -4: return static_cast<const i32*>(first)[index];
            case -2: return static_cast<const i16*>(first)[index];
            case -1: return static_cast<const i8*>(first)[index];
            case 1: return static_cast<const u8*>(first)[index];
            case 2: return static_cast<const u16*>(first)[index];
            case 4: return static_cast<const u32*>(first)[index];
        }
        const i64 value = static_cast<const i64*>(first)[index];
        return value < 0 ? 0x7fffffffffffffffll : value;
    }
};

// Reports a bad value to the host, which raises the error at its next synchronisation. The kernel must then go
// on without leaving its arrays. Mirrors `FaultReporter` and `Slot` in the runtime's `fault.rs`.
struct Fault {
    struct Slot {
        u32 state, flag;
        i64 values[3];
        char label[120];
        char message[256];
    };
    Slot* slot;
    char label[120];

    // Each `{}` in the message shows the next value. Only a stream's first fault is kept.
    __forceinline__ void raise(const char* message, i64 a = 0, i64 b = 0, i64 c = 0) const {
        *static_cast<volatile u32*>(&slot->flag) = 1;
        if (*static_cast<volatile u32*>(&slot->state) != 0 || atomicCAS(&slot->state, 0u, 1u) != 0) return;
        slot->values[0] = a, slot->values[1] = b, slot->values[2] = c;
#pragma unroll 1
        for (int i = 0; i < 120; ++i) slot->label[i] = label[i];
#pragma unroll 1
        for (int i = 0; i < 255 && (slot->message[i] = message[i]) != 0; ++i) {}
        __threadfence_system();
        *static_cast<volatile u32*>(&slot->state) = 2;
    }
};

// Declares a struct parameter that is indexed at run time, which would otherwise be copied to local memory.
#define BY_VALUE const __grid_constant__

// Division by a run-time constant. For operands below 2^31, a multiplication and a shift replace it.
struct Divisor {
    u64 value;
    u32 multiplier, shift;

    __forceinline__ i32 divide(i32 x) const { return i32((__umulhi(u32(x), multiplier) + u32(x)) >> shift); }
    __forceinline__ i64 divide(i64 x) const { return i64(u64(x) / value); }

    // Gives the quotient, and leaves the remainder in `x`.
    template <class Index> __forceinline__ Index split(Index& x) const {
        const Index quotient = divide(x);
        x -= quotient * Index(value);
        return quotient;
    }
};

// The host's `LoopNest`, innermost loop first, with room for LOOPS loops.
template <int OPERANDS, int LOOPS> struct Nest {
    i64 depth;
    struct {
        Divisor extent;
        i64 strides[OPERANDS];
    } loops[LOOPS];

    __forceinline__ i64 inner_stride(int operand) const { return loops[0].strides[operand]; }

    // Adds to `offsets` where each operand is in iteration `index`.
    template <class Index> __forceinline__ void advance(Index index, Index* offsets) const {
        // A 64-bit division is long, and copies of it would dominate the time to compile.
        constexpr int UNROLLED = LOOPS <= 4 && sizeof(Index) == 4 ? LOOPS : 1;
#pragma unroll UNROLLED
        for (int level = 0; level < LOOPS; ++level) {
            const bool is_outermost = level + 1 == int(depth);
            const Index outer = is_outermost ? 0 : loops[level].extent.divide(index);
            const Index position = index - outer * Index(loops[level].extent.value);
#pragma unroll
            for (int operand = 0; operand < OPERANDS; ++operand)
                offsets[operand] += position * Index(loops[level].strides[operand]);
            if (is_outermost) break;
            index = outer;
        }
    }
};
