//! An epilogue's map on CUDA, where it is printed into the kernel that stores the result.

use ndgraph_runtime::{Operand, cuda::KernelKey};
use ndgraph_shape::{Result, ensure};
use smallvec::{SmallVec, smallvec};

use super::EpilogueMap;
use crate::{
    cuda::{
        DeviceNest, Entry, Grid, Launcher, Parameter, index_dtype, repeated_in_packs, type_name, widest_pack,
    },
    elementwise::map,
    expr::print::PRIMITIVES,
};

/// Goes before the last file of a module whose kernels take an `EpilogueMap`.
pub(crate) const EPILOGUE_HEADER: &str = include_str!("epilogue.cuh");

impl EpilogueMap<'_> {
    /// Applies the map as a kernel of its own, to a `result` that is already in memory.
    ///
    /// # Safety
    /// The result and the map's arrays must be prepared for the launcher's stream.
    pub(crate) unsafe fn run_after(&self, launcher: &Launcher<'_>, result: Operand<'_>) -> Result<()> {
        let mut operands = self.inputs(result.address());
        operands.push(operands[0]);
        // SAFETY: the caller's contract, and each element is read before it is replaced.
        unsafe { map::cuda::run(launcher, self.formula, &operands) }
    }
}

/// The kernel's side of an optional map.
pub(crate) struct DeviceMap<'a> {
    map: Option<&'a EpilogueMap<'a>>,
    /// The result, and how many of its elements the kernel hands over at once.
    result: Operand<'a>,
    lanes: usize,
}

impl<'a> DeviceMap<'a> {
    pub(crate) fn new(map: Option<&'a EpilogueMap<'a>>, result: Operand<'a>, lanes: usize) -> Self {
        Self { map, result, lanes }
    }

    /// The template argument of `EpilogueMap`.
    pub(crate) fn exists(&self) -> bool {
        self.map.is_some()
    }

    /// Launches a kernel whose parameters are `others` and then a `BY_VALUE EpilogueMap`.
    ///
    /// # Safety
    /// As for [`Launcher::launch`]. The map's arrays must be prepared for the launcher's stream.
    pub(crate) unsafe fn launch(
        &self,
        launcher: &Launcher<'_>,
        entry: Entry<'_>,
        grid: Grid,
        others: &[Parameter<'_>],
    ) -> Result<()> {
        let launch = |entry: &Entry<'_>, words: &[u64]| {
            let all: SmallVec<[_; 16]> = others.iter().copied().chain([Parameter::new(words)]).collect();
            // SAFETY: the caller's contract, and `words` are the struct that the entry declares.
            unsafe { launcher.launch(entry, grid, &all) }
        };
        let Some(map @ EpilogueMap { formula, nest, .. }) = self.map else { return launch(&entry, &[0]) };
        ensure!(map.outputs.is_empty(), Unsupported, "on CUDA an epilogue must replace the result");
        let inputs = map.inputs(self.result.address());
        let (count, lanes) = (inputs.len(), widest_pack(nest, None, &inputs).min(self.lanes));
        let (index, device_nest) = (index_dtype(nest.len(), &inputs), DeviceNest::new(nest, count));
        let (repeated, loops) = (repeated_in_packs(nest, count, lanes), device_nest.loops);

        // Inputs that are read only once are worth prefetching.
        let is_streamed = |input: &Operand<'_>| input.reach().len() >= nest.len();
        let streamed = inputs.iter().fold(0, |bits, input| bits << 1 | u64::from(is_streamed(input)));

        let mut key: KernelKey = smallvec![repeated, streamed, lanes as u64, index as u64, loops as u64];
        formula.extend_key(&mut key);
        let (own_key, generate_own) = entry.generated();
        key.extend(own_key.iter().copied().chain([own_key.len() as u64]));
        let streamed_bytes =
            |input: &Operand<'_>| format!("{},", usize::from(is_streamed(input)) * input.dtype().size());
        let generate = || {
            format!(
                "{}{PRIMITIVES}{}{}typedef {} MapIndex;\n\
                 constexpr int MAP_INPUTS = {count}, MAP_LOOPS = {loops}, MAP_LANES = {lanes};\n\
                 constexpr int MAP_STREAMED_BYTES[] = {{{}}};\n{}",
                generate_own(),
                formula.print("Formula"),
                formula.print_inputs(repeated),
                type_name(index),
                String::from_iter(inputs.iter().map(streamed_bytes)),
                include_str!("printed.cuh")
            )
        };
        let mut words: SmallVec<[u64; 48]> =
            inputs.iter().map(|input| input.address().addr() as u64).collect();
        words.extend_from_slice(device_nest.words());
        words.extend_from_slice(formula.constant_words());
        launch(&entry.with_generated(&key, &generate), &words)
    }
}

/// Like `launch!`, for a kernel whose last template argument and last parameter are those of `$map`, a [`DeviceMap`].
macro_rules! launch_with_map {
    ($launcher:expr, $module:ident.$name:ident[$($template:expr),*], $grid:expr, ($($parameter:expr),*), $map:ident) => {
        $map.launch(
            $launcher,
            $crate::cuda::Entry::new(&$module, stringify!($name), &[$($template.into(),)* $map.exists().into()]),
            $grid,
            &[$($crate::cuda::Parameter::new(&$crate::cuda::IntoParameter::into_parameter($parameter))),*],
        )
    };
}
pub(crate) use launch_with_map;
