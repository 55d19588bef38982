//! The forms of `wgmma`, whose text lists every register, so that C++ templates cannot write them.

use ndgraph_shape::DType;

use crate::cuda::type_name;

/// Defines `Wgmma<T, columns>` of tiles.cuh.
pub(super) fn wgmma(dtype: DType, columns: usize) -> String {
    let (name, count) = (type_name(dtype), columns / 2);
    let list = |item: &dyn Fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(", ");
    let (registers, sums) = (list(&|i| format!("%{i}")), list(&|i| format!(r#""+f"(sums[{i}])"#)));
    let instruction =
        format!("wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{name}.{name} {{{registers}}}");
    let [a, b, c, d, e] = std::array::from_fn(|input| format!("%{}", count + input));
    format!(
        r#"template <> struct Wgmma<{name}, {columns}> {{
    static __forceinline__ void of_tiles(f32* sums, u64 left, u64 right, int adds) {{
        asm volatile("{{ .reg .pred adds; setp.ne.b32 adds, {c}, 0; {instruction}, {a}, {b}, adds, 1, 1, 0, 0; }}"
                     : {sums} : "l"(left), "l"(right), "r"(adds));
    }}
    static __forceinline__ void of_registers(f32* sums, const u32* left, u64 right) {{
        asm volatile("{instruction}, {{{a}, {b}, {c}, {d}}}, {e}, 1, 1, 1, 1;"
                     : {sums} : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right));
    }}
}};
"#
    )
}
