//! From a kernel template and its arguments to a launch.

use std::{
    cell::RefCell,
    collections::HashMap,
    fmt,
    sync::{LazyLock, Mutex},
};

use ndgraph_runtime::Operand;
use ndgraph_runtime::cuda::{FaultReporter, Gpu, Grid, KernelKey, KernelSource, Properties, Stream};
use ndgraph_shape::{DType, Result};
use smallvec::SmallVec;

use super::Parameter;

const PRELUDE: &str = include_str!("prelude.cuh");

/// CUDA source files that are compiled together, after the prelude. Declare it as a `static`.
pub struct Module(pub &'static [&'static str]);

/// A template argument.
#[derive(Clone, Copy, Debug)]
pub enum Specialization {
    Type(DType),
    Number(usize),
    Flag(bool),
}

impl Specialization {
    /// What tells it from the other values that an argument can have.
    pub(crate) fn word(self) -> u64 {
        match self {
            Self::Type(dtype) => dtype as u64,
            Self::Number(number) => number as u64,
            Self::Flag(flag) => flag.into(),
        }
    }
}

impl From<DType> for Specialization {
    fn from(dtype: DType) -> Self {
        Self::Type(dtype)
    }
}

impl From<usize> for Specialization {
    fn from(number: usize) -> Self {
        Self::Number(number)
    }
}

impl From<bool> for Specialization {
    fn from(flag: bool) -> Self {
        Self::Flag(flag)
    }
}

impl fmt::Display for Specialization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Type(dtype) => f.write_str(type_name(dtype)),
            Self::Number(number) => number.fmt(f),
            Self::Flag(flag) => flag.fmt(f),
        }
    }
}

/// The name of `dtype` in the prelude.
pub fn type_name(dtype: DType) -> &'static str {
    ["bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "f32", "f64"]
        [dtype as usize]
}

/// One instance of a kernel template.
pub struct Entry<'a> {
    module: &'static Module,
    name: &'static str,
    arguments: &'a [Specialization],
    generated: Option<(&'a [u64], &'a dyn Fn() -> String)>,
}

impl<'a> Entry<'a> {
    pub fn new(module: &'static Module, name: &'static str, arguments: &'a [Specialization]) -> Self {
        Self { module, name, arguments, generated: None }
    }

    /// Adds source that goes between the module's last file and those before it. `key` must determine it.
    pub fn with_generated(self, key: &'a [u64], generate: &'a dyn Fn() -> String) -> Self {
        Self { generated: Some((key, generate)), ..self }
    }

    /// The key of the source that has been added so far, and what writes it.
    pub(crate) fn generated(&self) -> (&'a [u64], &'a dyn Fn() -> String) {
        self.generated.unwrap_or((&[], &String::new))
    }

    fn key(&self) -> KernelKey {
        let mut key = KernelKey::new();
        key.push(std::ptr::from_ref(self.module).addr() as u64);
        // One name may be stored as the start of another, so the address alone is not enough.
        key.push((self.name.as_ptr().addr() << 8 | self.name.len()) as u64);
        key.extend(self.arguments.iter().map(|argument| argument.word()));
        key.extend_from_slice(self.generated.map_or(&[], |generated| generated.0));
        key
    }

    pub(super) fn source(&self) -> KernelSource {
        let generated = self.generated().1();
        let (headers, body) = self.module.0.split_at(self.module.0.len().saturating_sub(1));
        let text = [&[PRELUDE], headers, &[&generated], body].concat().join("\n");
        let arguments = self.arguments.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let entry =
            if arguments.is_empty() { self.name.to_owned() } else { format!("{}<{arguments}>", self.name) };
        KernelSource { text, entry }
    }
}

/// Where a kernel's launches go.
#[derive(Clone, Copy)]
pub struct Launcher<'a> {
    target: Target<'a>,
    /// The op or node that is running, for errors that surface later.
    label: &'a str,
    allows_tf32: bool,
    is_settled: &'a dyn Fn(*mut u8) -> bool,
}

#[derive(Clone, Copy)]
enum Target<'a> {
    Stream(&'a Stream),
    Listener(&'a dyn Fn(KernelSource)),
    Compiler(&'static Gpu, &'a RefCell<HashMap<KernelKey, KernelSource>>),
}

impl<'a> Launcher<'a> {
    pub fn new(stream: &'a Stream, label: &'a str) -> Self {
        Self { target: Target::Stream(stream), label, allows_tf32: false, is_settled: &|_| false }
    }

    /// Lets float32 matmuls round their operands to TF32, or not.
    pub fn with_tf32(self, allows_tf32: bool) -> Self {
        Self { allows_tf32, ..self }
    }

    /// Has `is_settled` answer [`may_read_early`](Self::may_read_early), given the input's address.
    ///
    /// # Safety
    /// It may say yes only if nothing that is queued can still be writing that input when the kernel starts.
    #[doc(hidden)]
    pub unsafe fn with_settled(self, is_settled: &'a dyn Fn(*mut u8) -> bool) -> Self {
        Self { is_settled, ..self }
    }

    /// Whether the next kernel may read `input` before it has awaited the previous one. If not, it must await that one
    /// before it allows the next, since later answers rely on that.
    pub(crate) fn may_read_early(&self, input: Operand<'_>) -> bool {
        (self.is_settled)(input.address())
    }

    pub(crate) fn allows_tf32(&self) -> bool {
        self.allows_tf32
    }

    /// Runs nothing, and hands `listener` the source of each kernel that an H100 would be given.
    pub fn dry_run(listener: &'a dyn Fn(KernelSource)) -> Self {
        Self { target: Target::Listener(listener), label: "", allows_tf32: false, is_settled: &|_| false }
    }

    /// Has `work` make a dry run, and compiles all its kernels side by side. One that fails says why when it is launched.
    #[doc(hidden)]
    pub fn compile_together(gpu: &'static Gpu, work: impl FnOnce(&Launcher<'_>)) {
        let sources = RefCell::default();
        work(&Launcher { target: Target::Compiler(gpu, &sources), ..Launcher::dry_run(&drop) });
        let mut sources = Vec::from_iter(sources.into_inner());
        // The longest take longest, and so start first.
        sources.sort_by_key(|source| source.1.text.len());
        let (helpers, pending) =
            (crate::cpu::parallel::threads().min(sources.len()).saturating_sub(1), Mutex::new(sources));
        let next = || pending.lock().ok()?.pop();
        let compile = || std::iter::from_fn(next).for_each(|(key, source)| _ = gpu.precompile(key, &source));
        std::thread::scope(|scope| {
            // NVRTC recurses deeply.
            (0..helpers).for_each(|_| {
                _ = std::thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, compile)
            });
            compile();
        });
    }

    /// The stream, for calls into vendor libraries. A dry run has none, and skips them.
    pub fn stream(&self) -> Option<&'a Stream> {
        match self.target {
            Target::Stream(stream) => Some(stream),
            Target::Listener(_) | Target::Compiler(..) => None,
        }
    }

    pub fn properties(&self) -> &'static Properties {
        static H100: LazyLock<Properties> = LazyLock::new(|| Properties {
            name: "H100".into(),
            architecture: 90,
            multiprocessors: 132,
            shared_bytes_per_block: 227 << 10,
            memory_bytes: 80 << 30,
        });
        match self.target {
            Target::Stream(stream) => stream.gpu().properties(),
            Target::Compiler(gpu, _) => gpu.properties(),
            Target::Listener(_) => &H100,
        }
    }

    /// The value for a kernel's `BY_VALUE Fault` parameter.
    pub fn fault(&self) -> FaultReporter {
        self.stream().map_or(FaultReporter::UNUSED, |stream| stream.fault_reporter(self.label))
    }

    /// Queues a kernel, compiling it first if need be.
    ///
    /// # Safety
    /// `parameters` must match the kernel's in number and type, and the kernel must touch only the elements of
    /// operands that are prepared for this launcher's stream.
    pub unsafe fn launch(&self, entry: &Entry<'_>, grid: Grid, parameters: &[Parameter<'_>]) -> Result<()> {
        match self.target {
            Target::Stream(stream) => {
                let function = stream.gpu().function(entry.key(), || entry.source())?;
                let mut pointers: SmallVec<[_; 16]> = parameters.iter().map(Parameter::pointer).collect();
                // SAFETY: the caller's contract.
                unsafe { function.launch(stream, grid, &mut pointers) }
            }
            Target::Compiler(gpu, sources) => {
                if let Some(key) = Some(entry.key()).filter(|key| !gpu.has_compiled(key)) {
                    sources.borrow_mut().entry(key).or_insert_with(|| entry.source());
                }
                Ok(())
            }
            Target::Listener(listener) => {
                listener(entry.source());
                Ok(())
            }
        }
    }
}
