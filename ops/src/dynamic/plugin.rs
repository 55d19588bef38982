//! Ops from a shared library.

use std::{ffi::c_void, path::Path, ptr::null_mut, sync::Arc};

use libloading::Library;
use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, DTypeSet, Result, ensure, error};

use super::abi;
use crate::{
    Registry,
    record::{ArrayType, BoundArgs, Input, Op, Param, Sample},
    run::normalize_outputs,
};

const MOST_OUTPUTS: u32 = 64;

impl Registry {
    /// Adds the ops of a shared library that implements `include/ndgraph_plugin.h`: all of them, or none.
    ///
    /// # Safety
    /// The library's code runs in this process, and must do only what the header allows.
    pub unsafe fn load(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        // SAFETY: the caller's contract. The version is checked before anything after it is read.
        let load = || unsafe {
            // The system would seek a bare file name among its own libraries.
            let library = Library::new(path.canonicalize()?);
            let library = Arc::new(library.map_err(|cause| {
                error!(
                    Format,
                    "it is not a shared library that can be loaded: {}",
                    std::error::Error::source(&cause).unwrap_or(&cause)
                )
            })?);
            let entry = library.get::<unsafe extern "C" fn() -> *const abi::Plugin>(abi::ENTRY.as_bytes());
            let plugin =
                entry.map_err(|_| error!(Format, "it is not a plugin, since it has no `{}`", abi::ENTRY))?();
            ensure!(!plugin.is_null(), Format, "`{}` returned null", abi::ENTRY);
            let version = (*plugin).version;
            ensure!(
                version == abi::VERSION,
                Unsupported,
                "it is built for ABI version {version}, but this ndgraph has version {}",
                abi::VERSION
            );
            let ops = abi::list((*plugin).ops, (*plugin).op_count)?;
            self.register_together(|registry| {
                ops.iter().try_for_each(|op| registry.register(record(op, &library)?))
            })
        };
        load().map_err(|error| error.context(format_args!("plugin {}", path.display())))
    }
}

/// What an op's three functions share.
struct Calling {
    input_count: usize,
    arg_names: Vec<String>,
    _library: Arc<Library>,
}

impl Calling {
    fn call(
        &self,
        function: abi::Function,
        inputs: &[abi::Array],
        outputs: &mut [abi::Array],
        args: BoundArgs<'_>,
        stream: *mut c_void,
    ) -> Result<()> {
        let args = self.arg_names.iter().map(|name| args.get(name)).collect::<Result<Vec<f64>>>()?;
        let call = abi::PluginCall {
            inputs: inputs.as_ptr(),
            outputs: outputs.as_mut_ptr(),
            args: args.as_ptr(),
            stream,
        };
        // SAFETY: the library is loaded, the call has what its op declared, and whoever loaded it vouched for it.
        unsafe { abi::text(function(&call)) }.map_or(Ok(()), |message| Err(error!(Value, "{message}")))
    }

    fn run<'a>(
        &self,
        kernel: abi::Function,
        input: impl Fn(usize) -> Operand<'a>,
        outputs: &[Operand<'a>],
        args: BoundArgs<'_>,
        stream: *mut c_void,
    ) -> Result<()> {
        let array =
            |operand: Operand<'_>| abi::Array::new(operand.address(), operand.dtype(), operand.shape());
        let inputs: Vec<_> = (0..self.input_count).map(input).map(array).collect();
        self.call(kernel, &inputs, &mut Vec::from_iter(outputs.iter().copied().map(array)), args, stream)
    }
}

/// # Safety
/// `declared` must be as the header describes it, in `library`.
unsafe fn record(declared: &abi::Op, library: &Arc<Library>) -> Result<Op> {
    // SAFETY: the caller's contract.
    let (text, inputs, args) = unsafe {
        (
            |start| abi::text(start).unwrap_or_default(),
            abi::list(declared.inputs, declared.input_count)?,
            abi::list(declared.args, declared.arg_count)?,
        )
    };
    let (name, output_count) = (text(declared.name), declared.output_count);
    let (Some(shape), Some(cpu), [_, ..], 1..=MOST_OUTPUTS) =
        (declared.shape, declared.cpu, inputs, output_count)
    else {
        return Err(error!(
            Format,
            "op `{name}` needs an input, 1 to {MOST_OUTPUTS} outputs, a shape rule and a CPU kernel"
        ));
    };
    let (mut op, mut sample) = (Op::new(name, text(declared.doc)), Sample::new());
    for (position, input) in inputs.iter().enumerate() {
        let dtypes: Vec<DType> =
            DTypeSet::ALL.iter().filter(|&dtype| input.dtypes >> dtype as u32 & 1 == 1).collect();
        op = op.input(if position > 0 && dtypes.is_empty() {
            Input::like(text(input.name), 0)
        } else {
            Input::new(text(input.name), DTypeSet::of(&dtypes))
        });
        sample = sample.random(&abi::extents(input.sample_rank, &input.sample_shape)?);
    }
    op = args.iter().fold(op, |op, arg| op.arg(Param::float(&text(arg.name), "").default(arg.default)));

    let arg_names = args.iter().map(|arg| text(arg.name)).collect();
    let calling = Arc::new(Calling { input_count: inputs.len(), arg_names, _library: Arc::clone(library) });
    let [for_shapes, on_cpu, on_cuda] = [(); 3].map(|()| Arc::clone(&calling));
    op = op.sample(sample).shape(move |call| {
        let described =
            |input: &ArrayType| Ok(abi::Array::new(null_mut(), input.dtype, &input.shape.extents()?));
        let inputs = call.inputs().map(described).collect::<Result<Vec<_>>>()?;
        let mut outputs = vec![inputs[0]; output_count as usize];
        for_shapes.call(shape, &inputs, &mut outputs, call.args(), null_mut())?;
        outputs.iter().map(abi::Array::array_type).collect::<Result<Vec<_>>>()
    });
    op = op.cpu(move |k| {
        on_cpu.run(cpu, |position| k.input(position), k.outputs(), k.args(), null_mut())?;
        // SAFETY: a kernel's outputs are prepared for writing.
        unsafe { normalize_outputs(None, k.outputs()) }
    });
    let Some(cuda) = declared.cuda else { return Ok(op) };
    Ok(op.cuda(move |k| {
        let Some(stream) = k.launcher().stream() else { return Ok(()) };
        stream.retain(&on_cuda);
        stream.gpu().bind()?;
        on_cuda.run(cuda, |position| k.input(position), k.outputs(), k.args(), stream.as_raw())?;
        // SAFETY: a kernel's outputs are prepared for writing.
        unsafe { normalize_outputs(Some(k.launcher()), k.outputs()) }
    }))
}
