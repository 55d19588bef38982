//! Helpers that the subjects share.

use ndgraph::{Arg, Args, Device, Element, NDArray, Result};
use ndgraph_ops::matrix::disagreement;

/// Turns each `fn name(device: Device)` into the tests `name::cpu` and `name::cuda`. The second shows as ignored
/// unless it is asked for with `--include-ignored`, and then fails if there is no GPU.
macro_rules! on_each_device {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn cpu() {
                super::$name(ndgraph::Device::Cpu);
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn cuda() {
                super::$name(ndgraph::Device::Cuda(0));
            }
        }
    )+};
}

pub fn array<T: Element>(device: Device, elements: &[T], shape: &[usize]) -> NDArray {
    NDArray::from_slice(elements, shape).unwrap().to_device(device)
}

/// float32 values in [-1, 1] with no short period.
pub fn wave(shape: &[usize], phase: f32) -> NDArray {
    let values: Vec<_> =
        (0..shape.iter().product()).map(|index: usize| (index as f32 * 0.7 + phase).sin()).collect();
    array(Device::Cpu, &values, shape)
}

#[track_caller]
pub fn assert_close(got: &NDArray, expected: &NDArray, tolerance: f64) {
    assert_eq!(disagreement(got, expected, tolerance).unwrap(), None);
}

/// Asserts that `result` is an error whose message holds every one of `parts`.
#[track_caller]
pub fn assert_fails<T>(result: Result<T>, parts: &[&str]) {
    let Err(error) = result else { panic!("expected an error with {parts:?}") };
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{error:?} lacks one of {parts:?}");
}

pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        ((mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB) >> 33) as usize % bound
    }

    /// True once in this many.
    pub fn chance(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }
}

/// Fails with what `check` reports for the seeds in `NDGRAPH_TEST_SEEDS`, or else for the `usual` ones.
#[track_caller]
pub fn for_each_seed(usual: &str, check: impl Fn(u64) -> Option<String> + Sync) {
    const MOST_REPORTS: usize = 40;
    let seeds = std::env::var("NDGRAPH_TEST_SEEDS").unwrap_or(usual.into());
    let [first, end] =
        <[&str; 2]>::from(seeds.split_once("..").unwrap()).map(|seed| seed.parse::<u64>().unwrap());
    let (threads, report) =
        (rayon::current_num_threads(), &|seed| Some(format!("seed {seed}: {}", check(seed)?)));
    // Threads of their own, since a run may hand its work to rayon's.
    let failures: Vec<_> = std::thread::scope(|scope| {
        let share = |thread| {
            scope.spawn(move || {
                Vec::from_iter(
                    (first..end).skip(thread).step_by(threads).filter_map(report).take(MOST_REPORTS),
                )
            })
        };
        Vec::from_iter((0..threads).map(share)).into_iter().flat_map(|share| share.join().unwrap()).collect()
    });
    assert!(first < end && failures.is_empty(), "{}", failures.join("\n"));
}

/// The args in a JSON object.
pub fn json_args(object: &serde_json::Value) -> Args {
    let entries = object.as_object().unwrap().iter();
    entries.fold(Args::new(), |args, (name, value)| args.with(name.clone(), Arg::from_json(value).unwrap()))
}
