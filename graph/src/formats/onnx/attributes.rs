//! The Rust types that a node's attributes are read as.

use prost::bytes::Bytes;

use super::proto::{AttributeProto, GraphProto, SparseTensorProto};

/// A type that an attribute can be read as.
pub trait FromAttribute<'a>: Sized {
    /// What it is called in a message.
    const EXPECTED: &'static str;

    /// The value, unless the attribute holds something else.
    fn from_attribute(attribute: &'a AttributeProto) -> Option<Self>;
}

/// Each line gives a type, its number in `AttributeProto.AttributeType`, and how to read it.
macro_rules! from_attribute {
    ($($ty:ty: $kind:literal, $expected:literal, |$attribute:ident| $value:expr;)+) => {$(
        impl<'a> FromAttribute<'a> for $ty {
            const EXPECTED: &'static str = $expected;

            fn from_attribute($attribute: &'a AttributeProto) -> Option<Self> {
                if $attribute.kind == $kind { $value } else { None }
            }
        }
    )+};
}

from_attribute! {
    f32: 1, "a float", |attribute| Some(attribute.f);
    i64: 2, "an integer", |attribute| Some(attribute.i);
    bool: 2, "0 or 1", |attribute| matches!(attribute.i, 0 | 1).then_some(attribute.i == 1);
    &'a str: 3, "a string", |attribute| str::from_utf8(&attribute.s).ok();
    &'a Bytes: 4, "a tensor", |attribute| attribute.t.as_ref();
    &'a GraphProto: 5, "a graph", |attribute| attribute.g.as_deref();
    &'a [f32]: 6, "a list of floats", |attribute| Some(&attribute.floats);
    &'a [i64]: 7, "a list of integers", |attribute| Some(&attribute.ints);
    &'a SparseTensorProto: 11, "a sparse tensor", |attribute| attribute.sparse_tensor.as_deref();
    Vec<&'a str>: 8, "a list of strings", |attribute| attribute.strings.iter().map(|text| str::from_utf8(text).ok()).collect();
}
