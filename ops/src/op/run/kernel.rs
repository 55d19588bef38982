//! What a kernel's code is given.

use std::cell::Cell;

use ndgraph_kernels::{
    Integers,
    cuda::{DeviceIntegers, Launcher},
};
use ndgraph_runtime::{Element, Operand};
use ndgraph_shape::{DType, Order, Result, ShapeInfo, ensure, error};

use super::Operands;
use crate::{FromArg, record::BoundArgs};

/// Pieces of a workspace start at multiples of this.
const PIECE_ALIGNMENT: usize = 256;

/// The size of a workspace from which pieces of these dtypes and lengths are taken.
pub fn workspace_bytes(pieces: impl IntoIterator<Item = (DType, usize)>) -> usize {
    let padded = |(dtype, len): (DType, usize)| {
        len.saturating_mul(dtype.size()).checked_next_multiple_of(PIECE_ALIGNMENT)
    };
    pieces.into_iter().map(|piece| padded(piece).unwrap_or(usize::MAX)).fold(0, usize::saturating_add)
}

/// What the CPU's and CUDA's kernel contexts share. Its address accessors are on both.
struct Context<'a> {
    args: BoundArgs<'a>,
    operands: Operands<'a>,
    workspace_taken: Cell<usize>,
}

impl<'a> Context<'a> {
    fn take_workspace(&self, dtype: DType, len: usize) -> Result<*mut u8> {
        let (start, bytes) = (self.workspace_taken.get(), workspace_bytes([(dtype, len)]));
        let available =
            self.operands.workspace.map_or(0, |workspace| workspace.len() * workspace.dtype().size());
        ensure!(
            bytes <= available - start,
            Memory,
            "the kernel takes more workspace than the {available} bytes it declared"
        );
        self.workspace_taken.set(start + bytes);
        Ok(self
            .operands
            .workspace
            .map_or(std::ptr::null_mut(), |workspace| workspace.address().wrapping_add(start)))
    }
}

macro_rules! shared_accessors {
    () => {
        /// The arg called `name`, or its default.
        pub fn arg<T: FromArg<'a>>(&self, name: &str) -> Result<T> {
            self.context.args.get(name)
        }

        /// All the args.
        pub fn args(&self) -> BoundArgs<'a> {
            self.context.args
        }

        /// The layout of the required input at `position`.
        ///
        /// # Panics
        /// If the record does not declare a required input there that kernels are given.
        pub fn input(&self, position: usize) -> Operand<'a> {
            self.optional(position).expect("required inputs are present once a call is validated")
        }

        /// The layout of the input at `position`, if the caller gave one.
        pub fn optional(&self, position: usize) -> Option<Operand<'a>> {
            self.context.operands.inputs.get(position).copied().flatten()
        }

        /// The layouts of the outputs, which overlap nothing.
        pub fn outputs(&self) -> &'a [Operand<'a>] {
            self.context.operands.outputs
        }
    };
}

/// The arrays and args of a kernel on the CPU. Arrays are dense in c order.
pub struct CpuKernel<'a> {
    context: Context<'a>,
    /// One bit for each output that has been lent out.
    lent: Cell<u128>,
}

impl<'a> CpuKernel<'a> {
    /// # Safety
    /// The operands must be host memory under a guard, and the outputs and workspace must overlap nothing.
    pub(super) unsafe fn new(args: BoundArgs<'a>, operands: Operands<'a>) -> Self {
        Self { context: Context { args, operands, workspace_taken: Cell::new(0) }, lent: Cell::new(0) }
    }

    shared_accessors!();

    /// The elements of the input at `position`.
    pub fn read<T: Element>(&self, position: usize) -> Result<&'a [T]> {
        self.read_optional(position)?
            .ok_or_else(|| error!(Value, "the kernel reads input {position}, which is absent"))
    }

    /// The elements of the input at `position`, if the caller gave one.
    pub fn read_optional<T: Element>(&self, position: usize) -> Result<Option<&'a [T]>> {
        // SAFETY: by `new`'s contract, nothing writes an input.
        self.optional(position).map(|input| unsafe { input.as_slice() }).transpose()
    }

    /// The input at `position`, whatever its integer dtype.
    #[doc(hidden)]
    pub fn integers(&self, position: usize) -> Result<Integers<'a>> {
        let dtype = self.input(position).dtype();
        ndgraph_runtime::dispatch!(dtype, T in WIDTH => Integers::new(bytemuck::cast_slice(self.read::<T>(position)?), dtype))
    }

    /// The elements of the output at `position`, which hold leftovers. Each output can be taken once.
    pub fn write<T: Element>(&self, position: usize) -> Result<&'a mut [T]> {
        let is_free = position < self.outputs().len().min(128) && self.lent.get() >> position & 1 == 0;
        ensure!(is_free, Value, "the kernel takes output {position}, which is absent or already taken");
        self.lent.set(self.lent.get() | 1 << position);
        let output = self.outputs()[position];
        // SAFETY: the output overlaps nothing and is lent once. Leftovers are cleared before they are seen as bools.
        unsafe {
            if T::DTYPE == DType::Bool && output.dtype() == DType::Bool {
                output.as_mut_slice::<u8>()?.fill(0);
            }
            output.as_mut_slice()
        }
    }

    /// The next `len` elements of the workspace, which hold leftovers. Size it with [`workspace_bytes`].
    pub fn take_workspace<T: Element + bytemuck::Pod>(&self, len: usize) -> Result<&'a mut [T]> {
        let info = ShapeInfo::dense(T::DTYPE, &[len], Order::C)?;
        let start = if info.is_empty() {
            std::ptr::dangling_mut()
        } else {
            self.context.take_workspace(T::DTYPE, len)?.cast()
        };
        // SAFETY: pieces are disjoint, aligned parts of a workspace that overlaps nothing.
        Ok(unsafe { std::slice::from_raw_parts_mut(start, len) })
    }
}

/// The arrays and args of a kernel on CUDA. Arrays are dense in c order, and aligned to 16 bytes.
pub struct CudaKernel<'a> {
    context: Context<'a>,
    launcher: Launcher<'a>,
}

impl<'a> CudaKernel<'a> {
    pub(super) fn new(args: BoundArgs<'a>, operands: Operands<'a>, launcher: Launcher<'a>) -> Self {
        Self { context: Context { args, operands, workspace_taken: Cell::new(0) }, launcher }
    }

    shared_accessors!();

    /// Where launches go.
    #[doc(hidden)]
    pub fn launcher(&self) -> &Launcher<'a> {
        &self.launcher
    }

    /// The input at `position`, whatever its integer dtype; null if it is absent.
    #[doc(hidden)]
    pub fn integers(&self, position: usize) -> DeviceIntegers {
        DeviceIntegers::new(self.optional(position))
    }

    /// The device address of the next `len` elements of the workspace. Size it with [`workspace_bytes`].
    pub fn take_workspace(&self, dtype: DType, len: usize) -> Result<*mut u8> {
        self.context.take_workspace(dtype, len)
    }
}
