//! Rust values as kernel parameters.

use std::{ffi::c_void, marker::PhantomData};

use ndgraph_runtime::{Operand, cuda::FaultReporter};
use ndgraph_shape::DTypeSet;

/// The address of one parameter's bytes.
#[derive(Clone, Copy)]
pub struct Parameter<'a>(*const u8, PhantomData<&'a ()>);

impl<'a> Parameter<'a> {
    pub fn new<T: ?Sized>(value: &'a T) -> Self {
        Self(std::ptr::from_ref(value).cast(), PhantomData)
    }

    pub(super) fn pointer(&self) -> *mut c_void {
        self.0.cast_mut().cast()
    }
}

/// What `launch!` accepts. An operand becomes a pointer, null if it is absent, and a `usize` an `i64`.
pub trait IntoParameter {
    type Raw;

    fn into_parameter(self) -> Self::Raw;
}

macro_rules! passed_as_is {
    ($($ty:ty),+) => {$(
        impl IntoParameter for $ty {
            type Raw = Self;

            fn into_parameter(self) -> Self {
                self
            }
        }
    )+};
}

passed_as_is!(bool, i32, u32, i64, u64, isize, usize, f32, f64, *mut u8);
passed_as_is!(FaultReporter, DeviceIntegers, super::Divisor);

impl IntoParameter for Operand<'_> {
    type Raw = *mut u8;

    fn into_parameter(self) -> *mut u8 {
        self.address()
    }
}

impl IntoParameter for Option<Operand<'_>> {
    type Raw = *mut u8;

    fn into_parameter(self) -> *mut u8 {
        self.map_or(std::ptr::null_mut(), Operand::address)
    }
}

/// A `#[repr(C)]` struct that the kernel declares too.
pub struct ByValue<T>(pub T);

impl<T: Copy> IntoParameter for ByValue<T> {
    type Raw = T;

    fn into_parameter(self) -> T {
        self.0
    }
}

/// The prelude's `Integers`, made from a dense operand of any integer dtype.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DeviceIntegers {
    first: *const u8,
    signed_width: i64,
}

impl DeviceIntegers {
    pub fn new<'a>(operand: impl Into<Option<Operand<'a>>>) -> Self {
        operand.into().map_or(Self { first: std::ptr::null(), signed_width: 8 }, |operand| {
            let sign = if DTypeSet::SIGNED.contains(operand.dtype()) { -1 } else { 1 };
            Self { first: operand.address(), signed_width: sign * operand.dtype().size() as i64 }
        })
    }
}
