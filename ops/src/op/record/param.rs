//! Declarations of args.

use ndgraph_runtime::Scalar;
use ndgraph_shape::{DType, DTypeSet, Result, did_you_mean, ensure};
use serde_json::{Value, json};

use crate::Arg;

/// One named arg of an op. Unless it is given a default or made required, callers may leave it out, and the op
/// reads it as an `Option`.
#[derive(Clone, Debug)]
pub struct Param {
    pub(crate) name: String,
    pub(crate) doc: String,
    pub(crate) kind: ParamKind,
    pub(crate) default: Option<Arg>,
    pub(crate) required: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum ParamKind {
    Bool,
    Int,
    Count,
    Float,
    Number,
    Ints,
    Text,
    DType(DTypeSet),
    Choice(&'static [&'static str]),
}

macro_rules! constructors {
    ($($constructor:ident $kind:ident $doc:literal,)+) => {$(
        #[doc = $doc]
        pub fn $constructor(name: &str, doc: &str) -> Self {
            Self::new(name, ParamKind::$kind, doc)
        }
    )+};
}

impl Param {
    constructors! {
        bool Bool "True or false.",
        int Int "A signed integer.",
        count Count "A non-negative integer.",
        float Float "A number, read as float64.",
        ints Ints "A list of signed integers.",
        text Text "Any string.",
    }

    /// A number or a bool that is kept exactly, to be converted to an array's dtype.
    #[doc(hidden)]
    pub fn number(name: &str, doc: &str) -> Self {
        Self::new(name, ParamKind::Number, doc)
    }

    /// One of `dtypes`, by name.
    pub fn dtype(name: &str, dtypes: DTypeSet, doc: &str) -> Self {
        Self::new(name, ParamKind::DType(dtypes), doc)
    }

    /// One of some strings.
    pub fn choice(name: &str, choices: &'static [&'static str], doc: &str) -> Self {
        Self::new(name, ParamKind::Choice(choices), doc)
    }

    /// An arg of the same type as its `default`. Any number may stand for a whole one.
    #[doc(hidden)]
    pub fn like(name: &str, default: Arg) -> Self {
        let kind = match default {
            Arg::Bool(_) => ParamKind::Bool,
            Arg::Int(_) => ParamKind::Number,
            Arg::Float(_) => ParamKind::Float,
            Arg::Text(_) => ParamKind::Text,
            Arg::List(_) => ParamKind::Ints,
        };
        Self::new(name, kind, "").default(default)
    }

    fn new(name: &str, kind: ParamKind, doc: &str) -> Self {
        Self { name: name.into(), doc: doc.into(), kind, default: None, required: false }
    }

    /// The value that it has when a caller leaves it out.
    pub fn default(self, value: impl Into<Arg>) -> Self {
        Self { default: Some(value.into()), ..self }
    }

    /// Makes leaving it out an error.
    pub fn required(self) -> Self {
        Self { required: true, ..self }
    }

    pub(crate) fn check(&self, value: &Arg) -> Result<()> {
        match self.kind {
            ParamKind::Bool => value.parse::<bool>().map(drop),
            ParamKind::Int => value.parse::<i64>().map(drop),
            ParamKind::Count => value.parse::<u64>().map(drop),
            ParamKind::Float => value.parse::<f64>().map(drop),
            ParamKind::Number => value.parse::<Scalar>().map(drop),
            ParamKind::Ints => value.parse::<Vec<i64>>().map(drop),
            ParamKind::Text => value.parse::<&str>().map(drop),
            ParamKind::DType(dtypes) => {
                let dtype: DType = value.parse::<&str>()?.parse()?;
                ensure!(dtypes.contains(dtype), DType, "expected {dtypes}, not {dtype}");
                Ok(())
            }
            ParamKind::Choice(choices) => {
                let choice = value.parse::<&str>()?;
                let hint = || did_you_mean(choice, choices.iter().copied());
                ensure!(
                    choices.contains(&choice),
                    Value,
                    "expected one of {choices:?}, not {value}{}",
                    hint()
                );
                Ok(())
            }
        }
    }

    /// The JSON Schema of its values.
    pub(crate) fn json_schema(&self) -> Value {
        const NOT_FINITE: &str = "^-?(inf|nan)$";
        match self.kind {
            ParamKind::Bool => json!({"enum": [true, false, 1, 0]}),
            ParamKind::Int => json!({"type": "integer"}),
            ParamKind::Count => json!({"type": "integer", "minimum": 0}),
            ParamKind::Float => json!({"type": ["number", "string"], "pattern": NOT_FINITE}),
            ParamKind::Number => json!({"type": ["number", "boolean", "string"], "pattern": NOT_FINITE}),
            ParamKind::Ints => {
                json!({"type": ["array", "integer"], "items": {"type": ["integer", "string"], "pattern": "^\\$"}})
            }
            ParamKind::Text => json!({"type": "string"}),
            ParamKind::DType(dtypes) => json!({"enum": Value::from_iter(dtypes.iter().map(DType::name))}),
            ParamKind::Choice(choices) => json!({"enum": choices}),
        }
    }

    pub(crate) fn type_name(&self) -> String {
        match self.kind {
            ParamKind::Bool => "bool".into(),
            ParamKind::Int | ParamKind::Count => "int".into(),
            ParamKind::Float => "float".into(),
            ParamKind::Number => "number".into(),
            ParamKind::Ints => "list of int".into(),
            ParamKind::Text => "string".into(),
            ParamKind::DType(_) => "dtype".into(),
            ParamKind::Choice(choices) => {
                choices.iter().map(|choice| format!("{choice:?}")).collect::<Vec<_>>().join(" | ")
            }
        }
    }
}
