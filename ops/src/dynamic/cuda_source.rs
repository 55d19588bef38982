//! An op's kernel from CUDA source.

use ndgraph_kernels::cuda::CustomKernel;
use ndgraph_shape::{Result, ensure};

use crate::{
    record::{Op, ParamKind, Presence},
    run::normalize_outputs,
};

impl Op {
    /// Gives the op a CUDA kernel, which NVRTC compiles now for each dtype of the first input. Declare the inputs,
    /// outputs and args first.
    ///
    /// `source` defines `template <class T> __global__ void kernel(...)`, where `T` is the first input's type. It takes
    /// an `Array` for each input and output, then a `double` for each float arg and an `i64` for each other. There is
    /// a thread for each element of the first output, and may be more.
    ///
    /// # Safety
    /// The kernel must touch only its arrays' elements, as their own types, and write only those of its outputs.
    pub unsafe fn cuda_source(self, source: &str) -> Result<Self> {
        let args: Vec<_> = self
            .params
            .iter()
            .map(|param| (param.name.clone(), matches!(param.kind, ParamKind::Float)))
            .collect();
        let (input_count, output_count) = (self.inputs.len(), self.outputs.len());
        let compile = || {
            let is_plain = self
                .inputs
                .iter()
                .all(|input| input.presence == Presence::Required && input.is_passed_to_kernel());
            ensure!(input_count > 0 && is_plain, Unsupported, "it needs inputs, all of them required arrays");
            for param in &self.params {
                let is_number = matches!(
                    param.kind,
                    ParamKind::Bool | ParamKind::Int | ParamKind::Count | ParamKind::Float
                );
                let is_present = param.required || param.default.is_some();
                ensure!(
                    is_number && is_present,
                    Unsupported,
                    "arg `{}` must be a bool, an int or a float that always has a value",
                    param.name
                );
            }
            CustomKernel::new(source, self.inputs[0].dtypes.iter(), input_count + output_count, args.len())
        };
        let kernel = compile()
            .map_err(|error| error.context(format_args!("the CUDA source of op `{}`", self.name)))?;
        Ok(self.cuda(move |k| {
            ensure!(
                k.outputs().len() == output_count,
                Shape,
                "the shape rule gave {} outputs, not {output_count}",
                k.outputs().len()
            );
            let arrays: Vec<_> = (0..input_count)
                .map(|position| k.input(position))
                .chain(k.outputs().iter().copied())
                .collect();
            let bits = |(name, is_float): &(String, bool)| match is_float {
                true => k.arg::<f64>(name).map(f64::to_bits),
                false => {
                    k.arg::<i64>(name).or_else(|_| k.arg::<bool>(name).map(i64::from)).map(i64::cast_unsigned)
                }
            };
            // SAFETY: kernels are given dense, prepared arrays, and the caller vouched for the source.
            unsafe {
                kernel.launch(
                    k.launcher(),
                    &arrays,
                    &args.iter().map(bits).collect::<Result<Vec<_>>>()?,
                    k.outputs()[0].len(),
                )?;
                normalize_outputs(Some(k.launcher()), k.outputs())
            }
        }))
    }
}
