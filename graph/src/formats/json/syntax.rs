//! Parsing JSON, with messages that say how to mend it.

use ndgraph_shape::{Error, Result, did_you_mean, error};
use serde::Deserialize;

/// What people write that JSON lacks, by how it starts, with the cure.
const CURES: [(&[&str], &str); 4] = [
    (&["//", "/*", "#"], "JSON has no comments"),
    (&["'", "“", "”"], "JSON needs plain double quotes"),
    (&["NaN", "Infinity", "inf"], "write numbers that are not finite as \"nan\", \"inf\" and \"-inf\""),
    (&["True", "False", "None"], "JSON has true, false and null"),
];

pub(super) fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|error| if error.is_syntax() { explain_syntax(&error, text) } else { explain(error) })
}

fn explain_syntax(error: &serde_json::Error, text: &str) -> Error {
    let (line, column) = (error.line(), error.column());
    if error.to_string().starts_with("recursion limit") {
        return error!(
            Unsupported,
            "the JSON nests deeper than the limit of 127, at line {line} column {column}"
        );
    }
    let line_start: usize = text.split_inclusive('\n').take(line.saturating_sub(1)).map(str::len).sum();
    let (before, rest) = text.split_at_checked(line_start + column.saturating_sub(1)).unwrap_or_default();
    if before.trim_end().ends_with(',') && rest.starts_with([']', '}']) {
        return error!(
            Format,
            "JSON allows no trailing comma; remove the one before line {line} column {column}"
        );
    }
    let cure = CURES.iter().find(|(starts, _)| starts.iter().any(|start| rest.starts_with(start)));
    let cure = cure.map_or(String::new(), |(_, cure)| format!("; {cure}"));
    let excerpt: String = rest.chars().take_while(|&character| character != '\n').take(24).collect();
    error!(Format, "this is not valid JSON: {error}, at {excerpt:?}{cure}")
}

/// serde's message, which has the line and column, with the likely cause.
pub(super) fn explain(error: serde_json::Error) -> Error {
    let message = error.to_string();
    if error.is_eof() {
        return error!(Format, "the JSON is cut off: {message}");
    }
    // serde quotes the unknown key in backticks, and then each known one.
    let mut quoted = message.split('`').skip(1).step_by(2);
    match quoted.next().filter(|_| message.starts_with("unknown field")) {
        Some(key) => error!(Format, "{}{}", message.replacen("field", "key", 1), did_you_mean(key, quoted)),
        None => error!(Format, "{message}"),
    }
}
