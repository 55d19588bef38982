//! The attributes that say how a window slides, for convolution and pooling.

use super::prelude::*;

/// Starts the one of `ops` that is for `rank` spatial axes, with the args that say how its window moves.
pub(super) fn sliding<'a>(
    node: &Site<'a>,
    ops: [&'static str; 3],
    rank: usize,
    inputs: &[Value],
) -> Result<PendingCall<'a>> {
    ensure!(matches!(rank, 1..=3), Unsupported, "only 1 to 3 spatial axes are supported, not {rank}");
    let list = |name| node.optional_attribute::<&[i64]>(name);
    let padding_mode = match auto_pad(node)? {
        "NOTSET" | "VALID" => None,
        "SAME_UPPER" => Some("same"),
        "SAME_LOWER" => Some("same_lower"),
        other => bail!(Unsupported, "an `auto_pad` of {other:?} is not supported"),
    };
    let padding = list("pads")?.filter(|pads| pads.iter().any(|&pad| pad != 0));
    ensure!(
        padding.is_none() || auto_pad(node)? == "NOTSET",
        Format,
        "`pads` cannot be given with `auto_pad`"
    );
    Ok(node
        .op(ops[rank - 1], inputs)
        .optional_arg("strides", list("strides")?)
        .optional_arg("dilation", list("dilations")?)
        .optional_arg("padding", padding)
        .optional_arg("padding_mode", padding_mode))
}

pub(super) fn auto_pad<'a>(node: &Site<'a>) -> Result<&'a str> {
    Ok(node.optional_attribute::<&str>("auto_pad")?.filter(|mode| !mode.is_empty()).unwrap_or("NOTSET"))
}
