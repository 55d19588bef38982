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
    row("lstmLayerCell lstmLayerCellBp").t("cell_clip").then(lstm_layer_cell),
    row("lstm lstmCell").i("use_peephole use_projection").t("cell_clip projection_clip forget_bias"),
    row("lstmBlock").i("use_peephole layout=tbf|bft|btf").t("forget_bias cell_clip"),
    row("static_rnn static_bidirectional_rnn").then(elman),
    row("dynamic_rnn dynamic_bidirectional_rnn").i("time_major").then(elman),
];

/// By ND4J's code for the function: whether it takes an alpha, and a beta.
fn parameters(code: i64) -> [bool; 2] {
    [matches!(code, 3..=6 | 8), matches!(code, 3 | 6)]
}

/// Reads the three functions' codes from the iArgs at `first` on, and their parameters from the tArgs after the clip.
fn read_activations(binding: &mut Binding<'_, '_>, first: usize) -> Result<()> {
    let (translation, mut next_t_arg) = (binding.translation, 1);
    let roles = [
        ("gate_activation", ["gate_alpha", "gate_beta"]),
        ("cell_activation", ["cell_alpha", "cell_beta"]),
        ("output_activation", ["output_alpha", "output_beta"]),
    ];
    for (position, (role, names)) in (first..).zip(roles) {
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
    Ok(())
}

fn lstm_layer(mut binding: Binding<'_, '_>) -> Outputs {
    let translation = binding.translation;
    read_activations(&mut binding, 2)?;
    if translation.i.get(1) == Some(1) {
        binding.set("padded_at", "start");
    }

    // Five flags say which optional inputs there are. The next three say which gradients the `_bp` op is given.
    let flags = (0..binding.op.inputs.len() - 3).map(|position| translation.b.required(position, "flag"));
    let flags = flags.collect::<Result<Vec<_>>>()?;
    emit_announced(binding, &[&[true; 3], &flags[..]].concat())
}

fn lstm_layer_cell(mut binding: Binding<'_, '_>) -> Outputs {
    read_activations(&mut binding, 0)?;
    let flags = &binding.translation.b;
    let (has_bias, has_peephole) = (flags.required(0, "hasBias")?, flags.required(1, "hasPeephole")?);
    // The last is the gradient of h, for the `_bp` op.
    let count = binding.op.inputs.len();
    emit_announced(binding, &[true, true, true, has_bias, true, true, has_peephole, true][..count])
}

/// `is_given` says, for each of the op's inputs, whether the call has it.
fn emit_announced(mut binding: Binding<'_, '_>, is_given: &[bool]) -> Outputs {
    let wanted = is_given.iter().filter(|&&is_given| is_given).count();
    let mut given = std::mem::take(&mut binding.inputs).into_iter().flatten();
    let count = given.clone().count();
    ensure!(count == wanted, Value, "its bArgs announce {wanted} inputs, but there are {count}");
    binding.inputs = is_given.iter().map(|is_given| is_given.then(|| given.next())?).collect();
    binding.emit()
}

/// A last input of rank 1 after the weights is the lengths, whether or not initial states come before it.
fn elman(mut binding: Binding<'_, '_>) -> Outputs {
    let (required, declared) = (binding.op.required_input_count(), binding.op.inputs.len());
    if (required + 1..=declared).contains(&binding.inputs.len())
        && let Some(&Some(last)) = binding.inputs.last()
        && last.known_rank()? == 1
    {
        binding.inputs.pop();
        binding.inputs.resize(declared - 1, None);
        binding.inputs.push(Some(last));
    }
    binding.emit()
}
