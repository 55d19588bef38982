//! The named arguments of a call.

use std::{any::Any, borrow::Cow, fmt, panic::RefUnwindSafe, sync::Arc};

use ndgraph_runtime::Scalar;
use ndgraph_shape::{DType, Result, bail, error};
use serde_json::Value;

/// The value of one arg.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Arg {
    Bool(bool),
    Int(i128),
    Float(f64),
    /// A mode, a layout or a dtype's name.
    Text(Cow<'static, str>),
    List(Vec<Arg>),
}

/// Floats are compared by their bits, so that equal args always give equal results.
impl PartialEq for Arg {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::List(a), Self::List(b)) => a == b,
            _ => false,
        }
    }
}

/// Args by name. An op takes its default for each that is left out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Args(Vec<(Cow<'static, str>, Arg)>, Option<Arc<dyn Parameters>>);

/// What a private kernel record takes in place of named args: a value of any type that can be compared.
pub(crate) trait Parameters: Any + fmt::Debug + Send + Sync + RefUnwindSafe {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<P: Any + fmt::Debug + Send + Sync + RefUnwindSafe + PartialEq> Parameters for P {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

impl PartialEq for dyn Parameters {
    fn eq(&self, other: &Self) -> bool {
        self.equals(other)
    }
}

impl Args {
    /// No args.
    pub const fn new() -> Self {
        Self(Vec::new(), None)
    }

    /// The args of a private kernel record.
    pub(crate) fn of(parameters: impl Parameters) -> Self {
        Self(Vec::new(), Some(Arc::new(parameters)))
    }

    /// What [`of`](Self::of) was given, if that is a `P`.
    pub(crate) fn parameters<P: Parameters>(&self) -> Option<&P> {
        (self.1.as_deref()? as &dyn Any).downcast_ref()
    }

    /// Sets `name`, replacing any earlier value.
    pub fn with(mut self, name: impl Into<Cow<'static, str>>, value: impl Into<Arg>) -> Self {
        let name = name.into();
        self.0.retain(|entry| entry.0 != name);
        self.0.push((name, value.into()));
        self
    }

    /// Leaves `name` out.
    pub(crate) fn without(mut self, name: &str) -> Self {
        self.0.retain(|entry| entry.0 != name);
        self
    }

    /// The value given for `name`.
    pub fn get(&self, name: &str) -> Option<&Arg> {
        self.iter().find(|entry| entry.0 == name).map(|entry| entry.1)
    }

    /// The names and values, in the order they were set.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Arg)> {
        self.0.iter().map(|(name, value)| (&**name, value))
    }
}

impl Arg {
    #[doc(hidden)]
    pub fn from_json(value: &Value) -> Result<Self> {
        Ok(match value {
            Value::Bool(flag) => Self::Bool(*flag),
            Value::Number(number) => {
                number.as_i128().map_or(Self::Float(number.as_f64().unwrap_or(f64::NAN)), Self::Int)
            }
            Value::String(text) => text.clone().into(),
            Value::Array(items) => Self::List(items.iter().map(Self::from_json).collect::<Result<_>>()?),
            _ => bail!(Value, "{value} is not a bool, a number, a string or a list"),
        })
    }

    /// JSON has no numbers that are not finite, so those are spelled `"inf"`, `"-inf"` and `"nan"`.
    #[doc(hidden)]
    pub fn to_json(&self) -> Value {
        match self {
            Self::Bool(flag) => (*flag).into(),
            Self::Int(number) => {
                serde_json::Number::from_i128(*number).map_or((*number as f64).into(), Value::Number)
            }
            Self::Float(number) if number.is_finite() => (*number).into(),
            Self::Float(number) => number.to_string().to_lowercase().into(),
            Self::Text(text) => (**text).into(),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
        }
    }

    /// The value as `T`, or an error that says what `T` accepts.
    #[doc(hidden)]
    pub fn parse<'a, T: FromArg<'a>>(&'a self) -> Result<T> {
        T::from_arg(self).ok_or_else(|| error!(Value, "expected {}, not {self}", T::expected()))
    }
}

impl fmt::Display for Arg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_json().fmt(f)
    }
}

macro_rules! arg_from {
    ($($($ty:ty),+ => |$value:ident| $arg:expr;)+) => {$($(
        impl From<$ty> for Arg {
            fn from($value: $ty) -> Self {
                $arg
            }
        }
    )+)+};
}

arg_from! {
    bool => |flag| Self::Bool(flag);
    i32, i64, u64 => |number| Self::Int(number.into());
    usize => |number| Self::Int(number as i128);
    f32 => |number| Self::Float(number.into());
    f64 => |number| Self::Float(number);
    String => |text| Self::Text(text.into());
    &str => |text| text.to_owned().into();
    DType => |dtype| Self::Text(dtype.name().into());
    Scalar => |scalar| match scalar {
        Scalar::Bool(flag) => Self::Bool(flag),
        Scalar::Int(number) => Self::Int(number),
        Scalar::Float(number) => Self::Float(number),
    };
}

impl<T: Into<Arg>> From<Vec<T>> for Arg {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<Arg> + Clone> From<&[T]> for Arg {
    fn from(items: &[T]) -> Self {
        items.to_vec().into()
    }
}

impl<T: Into<Arg>, const N: usize> From<[T; N]> for Arg {
    fn from(items: [T; N]) -> Self {
        Vec::from(items).into()
    }
}

/// A type that an op can read an arg as: `bool`, `i64`, `u64`, `usize`, `f64`, `&str`, `DType`, a `Vec` of one of
/// these, or an `Option` for an arg that has no default. Only ndgraph implements it.
pub trait FromArg<'a>: Sized {
    #[doc(hidden)]
    const IF_ABSENT: Option<Self> = None;

    #[doc(hidden)]
    fn expected() -> String;

    #[doc(hidden)]
    fn from_arg(arg: &'a Arg) -> Option<Self>;
}

macro_rules! from_arg {
    ($($($ty:ty),+: $expected:literal, |$arg:ident| $value:expr;)+) => {$($(
        impl<'a> FromArg<'a> for $ty {
            fn expected() -> String {
                $expected.into()
            }

            fn from_arg($arg: &'a Arg) -> Option<Self> {
                $value
            }
        }
    )+)+};
}

fn whole_number(arg: &Arg) -> Option<i128> {
    match *arg {
        Arg::Int(number) => Some(number),
        // Many tools write 2 as 2.0.
        Arg::Float(number) if number.fract() == 0.0 => Some(number as i128),
        _ => None,
    }
}

from_arg! {
    i64: "an integer", |arg| whole_number(arg)?.try_into().ok();
    u64, usize: "a non-negative integer", |arg| whole_number(arg)?.try_into().ok();
    f64: "a number", |arg| Scalar::from_arg(arg).filter(|_| !matches!(arg, Arg::Bool(_))).map(Scalar::to_f64);
    &'a str: "a string", |arg| if let Arg::Text(text) = arg { Some(text) } else { None };
    DType: "a dtype such as \"float32\"", |arg| <&str>::from_arg(arg)?.parse().ok();
    bool: "true or false", |arg| match arg {
        Arg::Bool(flag) => Some(*flag),
        Arg::Int(number @ (0 | 1)) => Some(*number == 1),
        Arg::Text(text) => text.to_lowercase().parse().ok(),
        _ => None,
    };
    Scalar: "a number", |arg| match arg {
        Arg::Bool(flag) => Some(Scalar::Bool(*flag)),
        Arg::Int(number) => Some(Scalar::Int(*number)),
        Arg::Float(number) => Some(Scalar::Float(*number)),
        Arg::Text(text) => text.parse().ok().filter(|number: &f64| !number.is_finite()).map(Scalar::Float),
        Arg::List(_) => None,
    };
}

/// One value stands for a list of one.
impl<'a, T: FromArg<'a>> FromArg<'a> for Vec<T> {
    fn expected() -> String {
        format!("a list with {} in each place", T::expected())
    }

    fn from_arg(arg: &'a Arg) -> Option<Self> {
        match arg {
            Arg::List(items) => items.iter().map(T::from_arg).collect(),
            one => Some(vec![T::from_arg(one)?]),
        }
    }
}

impl<'a, T: FromArg<'a>> FromArg<'a> for Option<T> {
    const IF_ABSENT: Option<Self> = Some(None);

    fn expected() -> String {
        T::expected()
    }

    fn from_arg(arg: &'a Arg) -> Option<Self> {
        T::from_arg(arg).map(Some)
    }
}
