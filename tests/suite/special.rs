//! The accuracy that the manual states for the special functions, against mpmath (`tests/reference/special.py`).

use std::collections::BTreeMap;

use ndgraph::{Args, Device, call};

use crate::support::array;

/// Each op's bound on the error, and the least size that the error is relative to.
const BOUNDS: [(&str, f64, f64); 7] = [
    ("lgamma", 1e-14, 1.0),
    ("digamma", 1e-14, 1.0),
    ("polygamma", 1e-13, 0.0),
    ("zeta", 1e-14, 0.0),
    ("igamma", 1e-12, 0.0),
    ("igammac", 1e-12, 0.0),
    ("betainc", 1e-12, 0.0),
];

fn evaluate(device: Device, op: &str, rows: &[&[f64]]) -> Vec<f64> {
    let column = |at| array(device, &Vec::from_iter(rows.iter().map(|row| row[at])), &[rows.len()]);
    let inputs = Vec::from_iter((0..rows[0].len()).map(column));
    call(op, &Vec::from_iter(&inputs), &Args::new()).unwrap()[0].to_vec().unwrap()
}

fn errors_are_within_the_stated_bounds(device: Device) {
    let text = std::fs::read_to_string("tests/reference/files/special.json").unwrap();
    let tables: BTreeMap<String, Vec<Vec<f64>>> = serde_json::from_str(&text).unwrap();
    let mut faults = Vec::new();
    for (op, bound, least_size) in BOUNDS {
        let (exact, inputs): (Vec<f64>, Vec<_>) =
            tables[op].iter().map(|row| row.split_last().unwrap()).unzip();
        for ((got, exact), inputs) in evaluate(device, op, &inputs).into_iter().zip(exact).zip(&inputs) {
            let is_close = (got - exact).abs() <= bound * exact.abs().max(least_size);
            faults.extend((!is_close).then(|| format!("{op}{inputs:?} is {got:e}, not {exact:e}")));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// A plain series would take longer than anyone would wait for each of these.
fn huge_parameters_give_their_limits(device: Device) {
    let pi_squared = std::f64::consts::PI.powi(2);
    for (op, inputs, limit) in [
        ("igamma", &[1e300, 1e300][..], 0.5),
        ("igammac", &[1e30, 1e30], 0.5),
        ("betainc", &[1e200, 1e200, 0.5], 0.5),
        ("zeta", &[1e300, 1.0], 1.0),
        ("zeta", &[2.0, -1e15 - 0.5], pi_squared),
        ("polygamma", &[1.0, -1e15 - 0.5], pi_squared),
        ("polygamma", &[1e18, 1e18], 0.0),
    ] {
        let got = evaluate(device, op, &[inputs])[0];
        assert!((got - limit).abs() < 1e-13, "{op}{inputs:?} is {got}, not {limit}");
    }
}

on_each_device!(errors_are_within_the_stated_bounds, huge_parameters_give_their_limits);
