//! The one error type of every ndgraph crate.

use std::fmt;

/// The result of anything that can fail in ndgraph.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for callers that handle some failures differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A dtype that is not accepted there.
    DType,
    /// A rank, extent or axis that does not fit.
    Shape,
    /// A bad argument or array value.
    Value,
    /// An op, arg or value name that does not exist.
    Name,
    /// A malformed graph or file.
    Format,
    /// Valid input that ndgraph does not implement.
    Unsupported,
    /// A file that could not be read or written.
    Io,
    /// Host or device memory ran out.
    Memory,
    /// CUDA is missing or failed.
    Device,
    /// An array is in use by a guard that cannot be waited for.
    Conflict,
    /// A shape depends on values that are not known until the graph runs.
    Undetermined,
    /// The caller stopped the run, as Ctrl-C does in Python.
    Interrupted,
}

/// A failure, with a message that names the op or node and the values at fault.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<(ErrorKind, String)>);

impl Error {
    /// An error of `kind`.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new((kind, message.into())))
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    /// Puts `place: ` in front of the message.
    #[cold]
    pub fn context(self, place: impl fmt::Display) -> Self {
        Self::new(self.kind(), format!("{place}: {self}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} error: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, error.to_string())
    }
}

/// Builds an [`Error`] from an [`ErrorKind`] variant and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`Error`] from the enclosing function.
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error!($($error)+)) };
}

/// Returns an [`Error`] from the enclosing function unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($($error)+);
        }
    };
}

/// A suffix for "unknown name" messages that proposes the nearest of `known`; empty if none is near.
pub fn did_you_mean<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let typed: String = name.to_lowercase().chars().take(64).collect();
    let scored = known.into_iter().map(|candidate| {
        let lower = candidate.to_lowercase();
        let edits = strsim::normalized_damerau_levenshtein(&typed, &lower);
        // `sum` is many edits from `reduce_sum`, yet that is what was meant.
        let is_word = lower.split('_').any(|word| word == typed);
        (edits + if is_word { 0.5 } else { 0.0 }, std::cmp::Reverse(candidate))
    });
    scored
        .filter(|(score, _)| *score >= 0.5)
        .max_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)))
        .map_or_else(String::new, |(_, nearest)| format!("; did you mean `{}`?", nearest.0))
}
