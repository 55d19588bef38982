//! Kernels whose source is a user's.

use std::sync::atomic::{AtomicU64, Ordering};

use ndgraph_runtime::{Operand, cuda::Gpu};
use ndgraph_shape::{DType, MAX_RANK, Result, ensure};

use super::{Entry, Grid, Launcher, Module, Parameter, Specialization};

static CUSTOM: Module = Module(&[include_str!("custom.cuh"), ""]);

/// What the source must call its kernel.
const KERNEL: &str = "kernel";
const THREADS: usize = 256;
/// What source is checked for if there is no GPU.
const USUAL_ARCHITECTURE: u32 = 90;

/// The `Array<T>` of `custom.cuh`.
#[repr(C)]
struct ArrayParameter {
    data: *mut u8,
    len: usize,
    rank: usize,
    shape: [usize; MAX_RANK],
}

pub struct CustomKernel {
    source: String,
    key: [u64; 1],
}

impl CustomKernel {
    /// Compiles `source` for each of `dtypes`, and checks that its kernel takes that many `arrays` and `args`.
    pub fn new(
        source: &str,
        dtypes: impl Iterator<Item = DType> + Clone,
        arrays: usize,
        args: usize,
    ) -> Result<Self> {
        static NEXT_KEY: AtomicU64 = AtomicU64::new(0);
        ensure!(arrays <= 12, Unsupported, "a kernel may have at most 12 inputs and outputs");
        let sizes = [vec![size_of::<ArrayParameter>(); arrays], vec![size_of::<u64>(); args]]
            .concat()
            .into_iter()
            .map(|size| size.to_string());
        let check = format!(
            "static_assert(HasParameters<decltype({KERNEL}<{1}>), ParameterSizes<{0}>>::value, \"the kernel must take an Array for \
             each input and output, then a double or an i64 for each arg\");",
            sizes.collect::<Vec<_>>().join(", "),
            super::type_name(dtypes.clone().next().unwrap_or(DType::Float32))
        );
        let kernel = Self {
            source: format!("#line 1\n{source}\n{check}\n"),
            key: [NEXT_KEY.fetch_add(1, Ordering::Relaxed)],
        };
        let architecture = Gpu::get(0).map_or(USUAL_ARCHITECTURE, |gpu| gpu.properties().architecture);
        for dtype in dtypes {
            kernel.with_entry(dtype, |entry| entry.source().compile(architecture))?;
        }
        Ok(kernel)
    }

    fn with_entry<T>(&self, dtype: DType, action: impl FnOnce(&Entry<'_>) -> T) -> T {
        action(
            &Entry::new(&CUSTOM, KERNEL, &[Specialization::Type(dtype)])
                .with_generated(&self.key, &|| self.source.clone()),
        )
    }

    /// Launches at least `threads` threads. Each of `args` is the bits of a double or of an integer.
    ///
    /// # Safety
    /// `arrays` must be dense and prepared for the launcher's stream, and the source must stay within them.
    pub unsafe fn launch(
        &self,
        launcher: &Launcher<'_>,
        arrays: &[Operand<'_>],
        args: &[u64],
        threads: usize,
    ) -> Result<()> {
        let describe = |array: &Operand<'_>| {
            let shape = std::array::from_fn(|axis| array.shape().get(axis).copied().unwrap_or(1));
            ArrayParameter { data: array.address(), len: array.len(), rank: array.rank(), shape }
        };
        let described: Vec<_> = arrays.iter().map(describe).collect();
        let parameters: Vec<_> =
            described.iter().map(Parameter::new).chain(args.iter().map(Parameter::new)).collect();
        // SAFETY: the caller's contract, and `new` checked the parameters' sizes.
        self.with_entry(arrays[0].dtype(), |entry| unsafe {
            launcher.launch(entry, Grid::covering(threads, THREADS), &parameters)
        })
    }
}
