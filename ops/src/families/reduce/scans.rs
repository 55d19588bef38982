//! Running sums, products and log-sum-exps.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::reduce::scan::{self, Scan, Total};

use super::reduction::axes;
use crate::{
    families::lists::{if_determined, inverse_permutation},
    prelude::*,
    record::BoundArgs,
    run::workspace_bytes,
};

fn scanning(name: &str, doc: &str, dtypes: DTypeSet) -> Op {
    Op::new(name, doc)
        .input(Input::new("x", dtypes))
        .arg(Param::bool("exclusive", "Whether each element is left out of its own total.").default(false))
        .arg(Param::bool("reverse", "Whether the totals run from the end.").default(false))
}

fn scan_of(args: BoundArgs<'_>) -> Result<Scan> {
    let total = [Total::Sum, Total::Product, Total::LogSumExp][args.get::<usize>("total")?];
    Ok(Scan { total, exclusive: args.get("exclusive")?, reverse: args.get("reverse")? })
}

static SCAN_MIDDLE_AXIS: LazyLock<Arc<Op>> = LazyLock::new(|| {
    scanning("scan_middle_axis", "", DTypeSet::NUMERIC)
        .arg(Param::count("total", ""))
        .shape(|call| Ok(call.input(0).clone()))
        .workspace(|call| match call.device() {
            Device::Cpu => Ok(0),
            _ => Ok(workspace_bytes([(DType::UInt8, scan::cuda::workspace_bytes(call.array(0)?.shape()))])),
        })
        // SAFETY: kernels get dense operands, and the output is like the input, which has rank 3.
        .cpu(|k| unsafe { scan::cpu::run(scan_of(k.args())?, k.input(0), k.outputs()[0]) })
        .cuda(|k| {
            let totals = k.take_workspace(DType::UInt8, scan::cuda::workspace_bytes(k.input(0).shape()))?;
            // SAFETY: as on the CPU.
            unsafe { scan::cuda::run(k.launcher(), scan_of(k.args())?, k.input(0), k.outputs()[0], totals) }
        })
        .gradient(gradient)
        .into()
});

fn along_middle(scope: &mut Scope<'_>, x: &NDArray, scan: Scan) -> Result<NDArray> {
    let args = Args::new()
        .with("total", scan.total as usize)
        .with("exclusive", scan.exclusive)
        .with("reverse", scan.reverse);
    Ok(scope.apply(&SCAN_MIDDLE_AXIS, &[Some(x)], &args, &[])?.remove(0))
}

/// Each term gets back from all the totals that include it, which a scan in the other direction gathers.
fn gradient(scope: &mut Scope<'_>, backward: &Backward<'_>) -> Result<[NDArray; 1]> {
    let (scan, dy) = (scan_of(backward.args())?, backward.upstream(0)?);
    let back = |total| Scan { total, reverse: !scan.reverse, ..scan };
    if scan.total == Total::Sum {
        return Ok([along_middle(scope, &dy, back(Total::Sum))?]);
    }
    // Both others divide a total by a term, so they must not be rounded to the dtype of x in between.
    let x = scope.cast(backward.array(0)?, DType::Float64)?;
    if scan.total == Total::LogSumExp {
        let y = along_middle(scope, &x, scan)?;
        let mut log_of_part = |sign: f64| {
            let terms = scope.map([&dy, &y], |[dy, y]| {
                let part = dy.cast(DType::Float64) * sign;
                (!(part.le(0.0) | y.eq(f64::NEG_INFINITY))).select(part.log() - y, f64::NEG_INFINITY)
            })?;
            along_middle(scope, &terms, back(Total::LogSumExp))
        };
        let (gains, losses) = (log_of_part(1.0)?, log_of_part(-1.0)?);
        return Ok(
            [scope.map([&x, &gains, &losses], |[x, gain, loss]| (x + gain).exp() - (x + loss).exp())?],
        );
    }
    // The first zero's slope is that of a 1 in its place, and the factors after it have none.
    let is_zero = scope.map([&x], |[x]| x.eq(0.0).cast(DType::Int64))?;
    let zeros = along_middle(scope, &is_zero, Scan { total: Total::Sum, exclusive: false, ..scan })?;
    let lifted = scope.map([&x, &zeros], |[x, zeros]| (x.ne(0.0) | zeros.ne(1.0)).select(x, 1.0))?;
    let mut returned = |factors: &NDArray| {
        let products = along_middle(scope, factors, scan)?;
        let terms = scope.map([&dy, &products], |[dy, product]| dy * product)?;
        along_middle(scope, &terms, back(Total::Sum))
    };
    let (before, at_zero) = (returned(&x)?, returned(&lifted)?);
    Ok([scope.map([&x, &zeros, &before, &at_zero], |[x, zeros, before, at_zero]| {
        zeros.eq(0.0).select(before / x, (x.eq(0.0) & zeros.eq(1.0)).select(at_zero, 0.0))
    })?])
}

fn run(scope: &mut Scope<'_>, call: &Call<'_>, total: Total) -> Result<[NDArray; 1]> {
    let (x, axes) = (call.array(0)?, axes(call)?);
    // The scanned axes move up to the last of them, so neighbouring ones stay where they are.
    let end = axes.iter().last().map_or(0, |last| last + 1);
    let (outer, inner) = ((0..end).filter(|&axis| !axes.contains(axis)), end..x.rank());
    let order: Extents = outer.clone().chain(axes.iter()).chain(inner.clone()).collect();
    let extent = |axes: &mut dyn Iterator<Item = usize>| axes.map(|axis| x.shape()[axis]).product();
    let (moved, merged) =
        (x.permute(&order)?, [extent(&mut { outer }), extent(&mut axes.iter()), extent(&mut { inner })]);
    let lines = scope.reshape(&moved, &merged)?;
    let totals = along_middle(
        scope,
        &lines,
        Scan { total, exclusive: call.arg("exclusive")?, reverse: call.arg("reverse")? },
    )?;
    Ok([totals.reshape(moved.shape())?.permute(&inverse_permutation(&order))?])
}

fn running(name: &str, totals: &str, dtypes: DTypeSet, total: Total, [low, high]: [f64; 2]) -> Op {
    let sample = |shape: &[usize], axis: i64| Sample::new().uniform(shape, low, high).arg("axes", axis);
    scanning(name, &format!("{totals}, in the dtype of x. Over several axes, they run in c order."), dtypes)
        .list("axes", "The axes to run along; none means all.")
        .shape(|call| if_determined(axes(call)).map(|_| call.input(0).clone()))
        .composite(move |scope, call| run(scope, call, total))
        .sample(Sample::new().uniform(&[3, 5], -3.0, 3.0).values(&[], [0]))
        .sample(sample(&[2, 35], -1).arg("exclusive", true).arg("reverse", true))
        .sample(sample(&[1100], 0).arg("reverse", true))
        .sample(sample(&[2, 35, 2], 1).arg("exclusive", true))
}

declare_ops![
    running("cumsum", "Running sums", DTypeSet::NUMERIC, Total::Sum, [-4.0, 4.0]).bp(),
    // A product of many factors stays finite only if they are near 1.
    running("cumprod", "Running products", DTypeSet::NUMERIC, Total::Product, [0.97, 1.03]).bp(),
    running(
        "logcumsumexp",
        "log(cumsum(exp(x))) without overflow",
        DTypeSet::FLOAT,
        Total::LogSumExp,
        [-4.0, 4.0]
    ),
];
