//! Running sums, products and log-sum-exps.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::reduce::scan::{self, Scan, Total};

use super::{
    reduction::axes,
    totals::{keep_dtype, term_dtype, total_dtype},
};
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

fn run(scope: &mut Scope<'_>, call: &Call<'_>, x: &NDArray, total: Total) -> Result<NDArray> {
    let axes = axes(call)?;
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
    totals.reshape(moved.shape())?.permute(&inverse_permutation(&order))
}

fn running(name: &str, totals: &str, dtypes: DTypeSet, [low, high]: [f64; 2]) -> Op {
    let sample = |shape: &[usize], axis: i64| Sample::new().uniform(shape, low, high).arg("axes", axis);
    scanning(name, &format!("{totals}. Over several axes, they run in c order."), dtypes)
        .list("axes", "The axes to run along; none means all.")
        .sample(Sample::new().uniform(&[3, 5], -3.0, 3.0).values(&[], [0]))
        .sample(sample(&[2, 35], -1).arg("exclusive", true).arg("reverse", true))
        .sample(sample(&[1100], 0).arg("reverse", true))
        .sample(sample(&[2, 35, 2], 1).arg("exclusive", true))
}

fn running_total(name: &str, totals: &str, total: Total, range: [f64; 2]) -> Op {
    running(name, totals, DTypeSet::ALL, range)
        .arg(keep_dtype())
        .shape(|call| {
            if_determined(axes(call))?;
            Ok(ArrayType::new(total_dtype(call)?, call.input(0).shape.clone()))
        })
        .composite(move |scope, call| {
            let terms = scope.cast(call.array(0)?, term_dtype(call)?)?;
            let totals = run(scope, call, &terms, total)?;
            Ok([scope.cast(&totals, total_dtype(call)?)?])
        })
        .sample(Sample::new().uniform(&[2, 35], range[0], range[1]).arg("axes", 1).arg("keep_dtype", true))
        .sample(Sample::new().uniform(&[35, 2], range[0], range[1]).arg("axes", 0).arg("keep_dtype", true))
        .bp()
}

declare_ops![
    running_total("cumsum", "Running sums", Total::Sum, [-4.0, 4.0]),
    // A product of many factors stays finite only if they are near 1.
    running_total("cumprod", "Running products", Total::Product, [0.97, 1.03]),
    running("logcumsumexp", "log(cumsum(exp(x))) without overflow", DTypeSet::FLOAT, [-4.0, 4.0])
        .shape(|call| if_determined(axes(call)).map(|_| call.input(0).clone()))
        .composite(|scope, call| Ok([run(scope, call, call.array(0)?, Total::LogSumExp)?])),
];
