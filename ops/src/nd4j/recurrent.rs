//! The positional args of `lstmLayer` and its gradient.

use ndgraph_shape::{Result, bail, ensure};

use super::named::Step;

/// By ND4J's code for the function: whether it takes an alpha, and a beta.
fn parameters(code: i64) -> [bool; 2] {
    [matches!(code, 3..=6 | 8), matches!(code, 3 | 6)]
}

pub(super) fn lstm_layer(mut step: Step<'_, '_>) -> Result<Vec<usize>> {
    let (site, mut next_t_arg) = (step.site, 1);
    let roles = [
        ("gate_activation", ["gate_alpha", "gate_beta"]),
        ("cell_activation", ["cell_alpha", "cell_beta"]),
        ("output_activation", ["output_alpha", "output_beta"]),
    ];
    for (position, (role, names)) in (2..).zip(roles) {
        let code = site.i.required(position, role)?;
        let Some(&function) = usize::try_from(code)
            .ok()
            .and_then(|code| crate::families::sequence::recurrent::ACTIVATIONS.get(code))
        else {
            bail!(Value, "`{role}` must be from 0 to 10, not {code}");
        };
        step.set(role, function);
        for (name, _) in names.into_iter().zip(parameters(code)).filter(|entry| entry.1) {
            step.set(name, site.t.required(next_t_arg, name)?);
            next_t_arg += 1;
        }
    }
    if site.i.get(1) == Some(1) {
        step.set("padded_at", "start");
    }

    // Five flags say which optional inputs there are. The next three say which gradients the `_bp` op is given.
    let flags = (0..step.op.inputs.len() - 3).map(|position| site.b.required(position, "flag"));
    let flags = flags.collect::<Result<Vec<_>>>()?;
    let wanted = 3 + flags.iter().filter(|&&is_given| is_given).count();
    let mut given = std::mem::take(&mut step.inputs).into_iter().flatten();
    let count = given.clone().count();
    ensure!(count == wanted, Value, "its bArgs announce {wanted} inputs, but there are {count}");
    step.inputs =
        [true; 3].into_iter().chain(flags).map(|is_given| is_given.then(|| given.next())?).collect();
    step.emit()
}
