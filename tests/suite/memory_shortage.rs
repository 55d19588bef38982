//! An allocation that grows with an op's input is checked, so that its failure is an error and not an abort.
//!
//! Large arrays do not come from the heap. So with one extent of a sample made long, and a heap that refuses large
//! blocks, what aborts is a vector that nobody checked.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::{Cell, LazyCell},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use ndgraph::{Args, Caller, DType, Device, ErrorKind, NDArray, Registry};
use ndgraph_ops::matrix::example_calls;

use crate::{
    supervisor::supervise,
    support::{array, wave},
};

/// Eight bytes for each are refused.
const LONG: usize = 17_000;
/// Just above the largest array that is on the heap.
const SMALLEST_REFUSED: usize = 130 << 10;
/// Larger inputs and outputs would take long.
const MOST_ELEMENTS: usize = 40 * LONG;
/// How the names start of other tests' ops, and of those whose work is quadratic in one extent.
const PASSED_OVER: [&str; 2] = ["test_", "criss_cross"];

static IS_SHORT: AtomicBool = AtomicBool::new(false);

struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

thread_local!(static REQUESTS: Cell<usize> = const { Cell::new(0) });

/// How many blocks this thread asks the heap for during `work`.
pub fn allocations_of(work: impl FnOnce()) -> usize {
    REQUESTS.set(0);
    work();
    REQUESTS.get()
}

fn refuses(bytes: usize) -> bool {
    REQUESTS.set(REQUESTS.get() + 1);
    bytes >= SMALLEST_REFUSED && IS_SHORT.load(Relaxed)
}

// SAFETY: it is the system's allocator, but for failing more often.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract.
        if refuses(layout.size()) { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract.
        if refuses(layout.size()) { std::ptr::null_mut() } else { unsafe { System.alloc_zeroed(layout) } }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract.
        unsafe { System.dealloc(block, layout) }
    }
}

/// `input` with each axis of the extent `short` made [`LONG`], unless it would be too large.
fn lengthened(input: &NDArray, short: usize) -> Option<NDArray> {
    let shape =
        Vec::from_iter(input.shape().iter().map(|&extent| if extent == short { LONG } else { extent }));
    let len =
        Some(shape.iter().copied().fold(1, usize::saturating_mul)).filter(|&len| len <= MOST_ELEMENTS)?;
    NDArray::from_scalars(input.dtype(), &shape, input.to_scalars().unwrap().into_iter().cycle().take(len))
        .ok()
}

fn call_when_short(op: &str, inputs: &[Option<NDArray>], args: &Args) -> &'static str {
    let caller = Caller::new(op).inputs(inputs.iter().map(Option::as_ref)).args(args.clone());
    let len = |output: &ndgraph::ArrayType| output.shape.element_count().known().unwrap_or(1);
    // The list of a split's parts has a limit of its own.
    let is_modest =
        |outputs: Vec<_>| outputs.len() < 100 && outputs.iter().all(|output| len(output) <= MOST_ELEMENTS);
    if !caller.infer().is_ok_and(is_modest) {
        return "unfit";
    }
    eprintln!("trying {op} of {inputs:?} with {args:?}");
    IS_SHORT.store(true, Relaxed);
    let outcome = caller.run();
    IS_SHORT.store(false, Relaxed);
    match outcome {
        Err(error) if error.kind() == ErrorKind::Memory => "short of memory",
        _ => "unaffected",
    }
}

#[test]
#[ignore = "takes up to a minute"]
fn no_op_aborts() {
    const CASES: u64 = 2000;
    let ops = LazyCell::new(|| {
        // Scratch memory of a fixed size is not checked, so these take it now.
        ndgraph::set_threads(1).unwrap();
        ndgraph_kernels::cpu::with_scratch::<u8, _>(4 << 20, |_| {
            ndgraph_kernels::cpu::with_scratch::<u8, _>(4 << 20, |_| ());
        });
        let ops = Registry::global().ops().unwrap();
        assert!(ops.len() <= CASES as usize);
        ops
    });
    supervise("memory_shortage::no_op_aborts", CASES, &["short of memory", "unaffected"], |case, _| {
        let Some(op) =
            ops.get(case as usize).filter(|op| !PASSED_OVER.iter().any(|start| op.name().starts_with(start)))
        else {
            return "none";
        };
        let mut outcome = "unaffected";
        for (inputs, args) in example_calls(op, DType::Float32).iter().take(2) {
            let mut extents = Vec::from_iter(inputs.iter().flatten().flat_map(NDArray::shape).copied());
            extents.sort_unstable();
            extents.dedup();
            for short in extents.into_iter().filter(|&extent| extent > 1) {
                let long = |input: &Option<NDArray>| {
                    input.as_ref().map_or(Some(None), |x| lengthened(x, short).map(Some))
                };
                if let Some(inputs) = inputs.iter().map(long).collect::<Option<Vec<_>>>()
                    && call_when_short(op.name(), &inputs, args) == "short of memory"
                {
                    outcome = "short of memory";
                }
            }
        }
        outcome
    });
}

#[test]
fn work_that_grows_with_an_arg_or_with_values_is_checked() {
    supervise(
        "memory_shortage::work_that_grows_with_an_arg_or_with_values_is_checked",
        4,
        &["done"],
        |case, _| {
            let long = || array(Device::Cpu, &[LONG as i64], &[1]);
            let labels =
                array(Device::Cpu, &Vec::from_iter((0..LONG as i64).map(|at| 1 + at % 2)), &[1, LONG]);
            let (op, inputs, args) = match case {
                0 => ("sort", vec![wave(&[4 * LONG], 0.0)], Args::new()),
                1 => ("ctc_loss", vec![wave(&[LONG, 1, 3], 0.0), labels, long(), long()], Args::new()),
                2 => ("resize_bilinear", vec![wave(&[1, 2, 2, 1], 0.0)], Args::new().with("size", [2, LONG])),
                _ => {
                    let inputs = vec![wave(&[12, 1, 9], 0.0), array(Device::Cpu, &[12i64], &[1])];
                    ("ctc_beam_decode", inputs, Args::new().with("beam_width", LONG))
                }
            };
            assert_eq!(
                call_when_short(op, &Vec::from_iter(inputs.into_iter().map(Some)), &args),
                "short of memory"
            );
            "done"
        },
    );
}
