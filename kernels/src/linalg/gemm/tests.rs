use super::*;
use crate::cpu::vector::relu;

/// Small integers, whose sums are exact in any order.
fn integers<T: Tiled>(len: usize, seed: usize) -> Vec<T> {
    (0..len).map(|i| T::from(((i + seed) * 2_654_435_761 / 128 % 9) as i32 - 4).unwrap()).collect()
}

/// Row-major, column-major, and reversed with gaps, over `2 * rows * cols` elements.
fn layout<T>(data: &mut [T], rows: usize, cols: usize, which: usize) -> Matrix<T> {
    let (start, last) = (data.as_mut_ptr(), data.len().saturating_sub(1));
    match which {
        0 => Matrix::row_major(start, cols),
        1 => Matrix::new(start, 1, rows as isize),
        _ => Matrix::new(start.wrapping_add(last), -2 * cols as isize, -2),
    }
}

fn check<T: Tiled + std::fmt::Debug>(
    kernels: &micro::Kernels<T>,
    [m, n, k]: [usize; 3],
    layouts: [usize; 3],
) {
    let [mut a, mut b, mut c] =
        [(m * k, 1), (k * n, 2), (m * n, 3)].map(|(len, seed)| integers::<T>(2 * len, seed));
    let (a, b) = (layout(&mut a, m, k, layouts[0]), layout(&mut b, k, n, layouts[1]));
    let c = layout(&mut c, m, n, layouts[2]);
    let bias = integers::<T>(n, 4);
    let mut packed = vec![T::nan(); n.next_multiple_of(kernels.width) * k];
    let alpha = T::from(-2).unwrap();
    let epilogue =
        Epilogue { alpha, bias: Some(Matrix::row_major(bias.as_ptr(), 0)), residual: Some(c), relu: true };
    let elements = || (0..m).flat_map(|row| (0..n).map(move |col| (row, col)));
    // SAFETY: every matrix was allocated above with these extents.
    unsafe {
        pack(b, k, n, kernels.width, packed.as_mut_ptr());
        let rhs = match layouts[1] {
            3 if layouts[2] > 0 && narrow(&mut packed, kernels.width) => Rhs::Narrowed(packed.as_ptr()),
            3 => Rhs::Packed(packed.as_ptr()),
            _ => Rhs::Strided(b),
        };
        let dot = |row, col| (0..k).fold(T::zero(), |sum, i| sum + *a.at(row, i) * *b.at(i, col));
        let expected: Vec<T> =
            elements().map(|(i, j)| relu(alpha * dot(i, j) + bias[j] + *c.at(i, j))).collect();
        block::compute(&Gemm { m, n, k, a: Lhs::Strided(a), b: rhs, c, epilogue }, kernels, 0..m, 0..n, &[]);
        let actual: Vec<T> = elements().map(|(i, j)| *c.at(i, j)).collect();
        assert!(actual == expected, "{m}x{k}x{n}, layouts {layouts:?}, width {}", kernels.width);
    }
}

#[test]
fn every_instruction_set_matches_a_plain_loop() {
    let sizes = [
        [1, 1, 1],
        [3, 5, 0],
        [1, 300, 70],
        [70, 1, 45],
        [2, 8, 33],
        [5, 136, 99],
        [7, 32, 9],
        [20, 150, 401],
    ];
    for size in sizes.into_iter().chain([[9, 130, 1024], [1, 130, 520], [1, 3, 16_500]]) {
        for i in 0..3 * 4 * 3 {
            let layouts = [i % 3, i / 3 % 4, i / 12];
            f32::kernels().iter().for_each(|kernels| check(kernels, size, layouts));
            f64::kernels().iter().for_each(|kernels| check(kernels, size, layouts));
        }
    }
}

#[test]
fn results_do_not_depend_on_the_number_of_threads() {
    for [m, n, k] in [[203, 1100, 500], [1, 3000, 700], [1000, 3, 900]] {
        let [a, b] = [m * k, k * n].map(|len| (0..len).map(|i| (i as f32).sin()).collect::<Vec<_>>());
        let (a, b) = (Matrix::row_major(a.as_ptr(), k), Matrix::row_major(b.as_ptr(), n));
        let results = [1, 2, 7].map(|threads| {
            let mut result = vec![f32::NAN; m * n];
            let c = Matrix::row_major(result.as_mut_ptr(), n);
            let epilogue = Epilogue::default();
            let product = |_| Gemm { m, n, k, a: Lhs::Strided(a), b: Rhs::Strided(b), c, epilogue };
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            // SAFETY: the three matrices were allocated above with these extents.
            pool.install(|| unsafe { run_batch(1, &product, None) });
            result
        });
        assert!(results[0] == results[1] && results[0] == results[2], "{m}x{k}x{n}");
    }
}
