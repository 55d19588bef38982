//! Every CUDA kernel is reached by some op's samples, and compiles. Neither check needs a GPU.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashSet},
    fs,
    path::Path,
};

use ndgraph::{NDArray, Registry};
use ndgraph_kernels::{
    cuda::{Launcher, faults, loops},
    elementwise::map,
    expr::Builder,
    indexing::{
        saved_rows::SavedRows,
        scatter::{Scatter, ScatterMode},
    },
    linalg::{epilogue::EpilogueMap, matmul},
    nn::window::{Axis, Window},
    quant,
};
use ndgraph_ops::{fused_ops, matrix::cuda_kernels};
use ndgraph_runtime::{Operand, cuda::KernelSource};
use ndgraph_shape::{DType, Order, ShapeInfo};
use rayon::prelude::*;

fn kernels_of_ops_named(text: &str) -> BTreeSet<KernelSource> {
    let registry = Registry::global();
    let ops = registry.ops().unwrap().into_iter().chain(fused_ops().map(Into::into));
    let ops: Vec<_> = ops.filter(|op| op.name().contains(text)).collect();
    ops.par_iter().flat_map_iter(|op| cuda_kernels(registry, op).unwrap()).chain(kernels_of_plans()).collect()
}

/// Those that only a plan launches, or only a product that is too long for a sample.
fn kernels_of_plans() -> Vec<KernelSource> {
    let kernels = RefCell::new(Vec::new());
    let listener = |kernel| kernels.borrow_mut().push(kernel);
    let (launcher, one) = (Launcher::dry_run(&listener), NDArray::scalar(0i64).unwrap());
    let any = Operand::new(std::ptr::without_provenance_mut(256), one.shape_info());
    let scatter = Scatter { batches: 1, count: 1, rows: 1, row_len: 1, mode: ScatterMode::Add };
    for restores in [false, true] {
        let rows = SavedRows { scatter, table: any, targets: any, saved: any, restores, condition: None };
        // SAFETY: a dry run launches nothing.
        unsafe { rows.cuda(&launcher).and(faults::read_flag(&launcher, any)) }.unwrap();
    }
    let builder = Builder::default();
    let negation = builder.finish(&[-builder.input(DType::Int64)]).unwrap();
    let infos = [[1, 1 << 20], [1 << 20, 1], [1, 1]]
        .map(|shape| ShapeInfo::dense(DType::Float16, &shape, Order::C).unwrap());
    let [a, b, c] = infos.each_ref().map(|info| Operand::new(any.address(), info));
    let long = matmul::Product { a, b, c, alpha: 1.0, bias: None, residual: None, relu: false };
    // SAFETY: as above.
    unsafe {
        map::cuda::run_batch(&launcher, &[(&negation, &[any; 2][..]); 2]).unwrap();
        map::cuda::run_many(&launcher, &[(&negation, &[any; 2][..]); 3]).unwrap();
        matmul::cuda::run(&launcher, &long, std::ptr::slice_from_raw_parts_mut(any.address(), 1 << 20))
            .unwrap();
    }
    let (square, builder) =
        (ShapeInfo::dense(DType::Float16, &[2048, 2048], Order::C).unwrap(), Builder::default());
    let formula = builder.finish(&[-builder.input(DType::Float16)]).unwrap();
    let (epilogue, c) =
        (EpilogueMap::new(&formula, &square, &[], &[]).unwrap(), Operand::new(any.address(), &square));
    let (tiled, no_workspace) =
        (matmul::Product { a: c, b: c, c, ..long }, std::ptr::slice_from_raw_parts_mut(any.address(), 0));
    // SAFETY: as above.
    unsafe { matmul::cuda::run_with_map(&launcher, &tiled, &epilogue, no_workspace) }.unwrap();
    let decision = loops::Decision { handle: 0, done: any, condition: None, period: None, limit: 0 };
    let row = one.reshape(&[1]).unwrap();
    // SAFETY: a dry run launches nothing.
    unsafe {
        decision.launch(&launcher, true).and(loops::choose_branch(&launcher, 0, any)).unwrap();
        loops::count_iteration(&launcher, any).unwrap();
        loops::store_row(&launcher, any, any, Operand::new(any.address(), row.shape_info())).unwrap();
    }
    let pixel = ShapeInfo::dense(DType::Int8, &[1, 1, 1, 16], Order::C).unwrap();
    let (pixel, window) = (
        Operand::new(any.address(), &pixel),
        Window { batch: 1, y: Axis::UNIT, x: Axis::UNIT, channels: 16 },
    );
    // SAFETY: as above.
    unsafe { quant::cuda::images::max_pool(&launcher, &window, pixel, pixel) }.unwrap();
    kernels.take()
}

/// The text of each `.cu` and `.cuh` file under `folder`.
fn sources(folder: &Path) -> Vec<String> {
    let read = |path: &Path| match path.extension().and_then(|extension| extension.to_str()) {
        Some("cu" | "cuh") => vec![fs::read_to_string(path).unwrap()],
        _ if path.is_dir() => sources(path),
        _ => Vec::new(),
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| read(&entry.unwrap().path())).collect()
}

/// The names of the kernels that `source` defines: each is the first lower-case name before a parenthesis.
fn kernel_names(source: &str) -> impl Iterator<Item = &str> {
    source.split("__global__").skip(1).filter_map(|declaration| {
        let mut callees = declaration.split('(').filter_map(|before| before.split_whitespace().next_back());
        callees.find(|name| name.starts_with(|first: char| first.is_ascii_lowercase()) && *name != "sizeof")
    })
}

#[test]
fn samples_reach_every_kernel() {
    let (kernels, sources) = (kernels_of_ops_named(""), sources(Path::new("kernels/src")));
    let is_reached = |source: &String, name: &str| {
        kernels
            .iter()
            .any(|kernel| kernel.entry.split('<').next() == Some(name) && kernel.text.contains(source))
    };
    let all: Vec<_> =
        sources.iter().flat_map(|source| kernel_names(source).map(move |name| (source, name))).collect();
    let unreached: Vec<_> =
        all.iter().filter(|(source, name)| !is_reached(source, name)).map(|kernel| kernel.1).collect();
    assert!(!all.is_empty() && unreached.is_empty(), "no sample launches {unreached:?}");
}

fn compile_for_an_h100(kernels: &[KernelSource]) {
    assert!(!kernels.is_empty());
    kernels.par_iter().try_for_each(|kernel| kernel.compile(90).map(drop)).unwrap();
    println!("compiled {} kernels", kernels.len());
}

/// `NDGRAPH_TEST_OPS` narrows it to the ops whose names contain that text.
#[test]
#[ignore = "needs NVRTC, and five minutes or more"]
fn every_kernel_compiles() {
    compile_for_an_h100(&Vec::from_iter(kernels_of_ops_named(
        &std::env::var("NDGRAPH_TEST_OPS").unwrap_or_default(),
    )));
}

/// What a compiler could refuse in `kernel`: each template argument, and each statement that a formula printed.
fn parts(kernel: &KernelSource) -> Vec<String> {
    let (name, arguments) = kernel.entry.split_once('<').unwrap_or((&kernel.entry, ""));
    let arguments =
        arguments.split(',').enumerate().map(|(position, value)| format!("{name} {position} {value}"));
    // A statement has its result's dtype and its primitive, and the numbers of its operands do not matter.
    let statements =
        kernel.text.lines().filter_map(|line| line.split_once(" v")).filter(|(_, rest)| {
            rest.split_once(" = ").is_some_and(|(number, _)| number.parse::<u32>().is_ok())
        });
    let statements = statements.map(|(dtype, value)| {
        format!("{dtype} {}", value.replace(|letter: char| letter.is_ascii_digit(), ""))
    });
    arguments.chain(statements).collect()
}

/// Most kernels only combine parts that others have too.
#[test]
#[ignore = "needs NVRTC"]
fn each_part_of_a_kernel_compiles() {
    let mut seen = HashSet::new();
    let has_new_part = |kernel: &KernelSource| {
        parts(kernel).into_iter().filter(|part| seen.insert(part.clone())).count() > 0
    };
    compile_for_an_h100(&Vec::from_iter(kernels_of_ops_named("").into_iter().filter(has_new_part)));
}
