//! Recurrent cells and layers.

use ndgraph_shape::{Result, bail, ensure};

use super::{Binding, OpRow, Outputs, row};

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    // ND4J's `gru` computes this form, though it documents the other.
    row("gru").then(|binding| binding.or("linear_before_reset", true).emit()),
    row("lstmBlockCell").i("use_peephole").t("forget_bias cell_clip"),
    row("lstmLayer").i("layout=tbf|btf|bft|tbf direction=forward|backward|sum|concat|stack").t("cell_clip")
        .b("_ _ _ _ _ return_sequence return_last_h return_last_c").then(lstm_layer),
];

/// By ND4J's code for the function: whether it takes an alpha, and a beta.
fn parameters(code: i64) -> [bool; 2] {
    [matches!(code, 3..=6 | 8), matches!(code, 3 | 6)]
}

fn lstm_layer(mut binding: Binding<'_, '_>) -> Outputs {
    let (translation, mut next_t_arg) = (binding.translation, 1);
    let roles = [
        ("gate_activation", ["gate_alpha", "gate_beta"]),
        ("cell_activation", ["cell_alpha", "cell_beta"]),
        ("output_activation", ["output_alpha", "output_beta"]),
    ];
    for (position, (role, names)) in (2..).zip(roles) {
        let code = translation.i.required(position, role)?;
        let Some(&function) = usize::try_from(code)
            .ok()
            .and_then(|code| crate::families::sequence::recurrent::ACTIVATIONS.get(code))
        else {
            bail!(Value, "`{role}` must be from 0 to 10, not {code}");
        };
        binding.set(role, function);
        for (name, _) in names.into_iter().zip(parameters(code)).filter(|entry| entry.1) {
            binding.set(name, translation.t.required(next_t_arg, name)?);
            next_t_arg += 1;
        }
    }
    if translation.i.get(1) == Some(1) {
        binding.set("padded_at", "start");
    }

    // Five flags say which optional inputs there are. The next three say which gradients the `_bp` op is given.
    let flags = (0..binding.op.inputs.len() - 3).map(|position| translation.b.required(position, "flag"));
    let flags = flags.collect::<Result<Vec<_>>>()?;
    let wanted = 3 + flags.iter().filter(|&&is_given| is_given).count();
    let mut given = std::mem::take(&mut binding.inputs).into_iter().flatten();
    let count = given.clone().count();
    ensure!(count == wanted, Value, "its bArgs announce {wanted} inputs, but there are {count}");
    binding.inputs =
        [true; 3].into_iter().chain(flags).map(|is_given| is_given.then(|| given.next())?).collect();
    binding.emit()
}
