//! Arrays and graphs without op names: methods, indices, the builder and conversions. All of it calls ops by name.

mod arrays;
mod builder;
mod index;
mod math;
#[cfg(feature = "ndarray")]
mod ndarray;

#[cfg(feature = "ndarray")]
pub use self::ndarray::NdarrayConversions;
pub use self::{
    arrays::{ArrayMethods, ByName},
    builder::{GraphBuilder, Value},
    index::{Axes, AxisIndex, Indices},
    math::Math,
};
