//! Ops over all the processes of a group. A process that is in none is the only rank.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::vendor::nccl::Collective;
use ndgraph_runtime::Operand;

use crate::{
    distributed::{EXCHANGE, over_nccl, place, together},
    prelude::*,
    record::BoundArgs,
};

fn collective(args: BoundArgs<'_>) -> Result<Collective> {
    Ok(match args.get("kind")? {
        "sum" => Collective::Sum,
        "gather" => Collective::Gather,
        _ => Collective::Broadcast { root: args.get("root")? },
    })
}

fn on_host(k: &CpuKernel<'_>) -> Result<()> {
    let (dtype, description) = (k.input(0).dtype(), format!("{} through the host", k.arg::<&str>("call")?));
    let (own, result): (&[u8], &mut [u8]) = dispatch!(dtype, T in WIDTH => (bytemuck::cast_slice(k.read::<T>(0)?), bytemuck::cast_slice_mut(k.write::<T>(0)?)));
    let collective = collective(k.args())?;
    result[..own.len()].copy_from_slice(own);
    together(&description, |group| match collective {
        _ if own.is_empty() => Ok(()),
        Collective::Sum => group.transport.sum(dtype, result),
        Collective::Gather => group.transport.gather(own, result),
        Collective::Broadcast { root } => group.transport.broadcast(root, result),
    })
}

fn through_nccl(k: &CudaKernel<'_>) -> Result<()> {
    let (input, collective): (Operand<'_>, _) = (k.input(0), collective(k.args())?);
    over_nccl(&format!("{} through NCCL", k.arg::<&str>("call")?), k.launcher().stream(), |nccl, stream| {
        match input.is_empty() {
            true => Ok(()),
            // SAFETY: kernels get dense, prepared operands, and the shape rule sized the output for the group.
            false => unsafe { nccl.queue(&collective, stream, input, k.outputs()[0]) },
        }
    })
}

fn stacked(x: &ArrayType) -> Result<ArrayType> {
    Ok(ArrayType::new(
        x.dtype,
        [place()?.size.into()].into_iter().chain(x.shape.iter().copied()).collect::<Shape>(),
    ))
}

/// The same exchange on the host, and on the device.
static KERNELS: LazyLock<[Arc<Op>; 2]> = LazyLock::new(|| {
    let declare = || {
        Op::new(EXCHANGE, "")
            .input(Input::new("x", DTypeSet::ALL))
            .arg(Param::choice("kind", &["sum", "gather", "broadcast"], ""))
            .arg(Param::count("root", ""))
            .arg(Param::text("call", ""))
            .shape(|call| {
                if call.arg::<&str>("kind")? == "gather" {
                    stacked(call.input(0))
                } else {
                    Ok(call.input(0).clone())
                }
            })
            .runs_when_empty()
            .cpu(on_host)
    };
    [declare().into(), declare().cuda(through_nccl).into()]
});

/// `name` is the public op's, for telling ranks that disagree what each was doing.
fn exchange(scope: &mut Scope<'_>, name: &str, x: &NDArray, args: Args) -> Result<NDArray> {
    let (place, kind) = (place()?, args.get("kind").cloned());
    if !place.is_joined {
        return if kind == Some("gather".into()) {
            scope.reshape(x, &[&[1], x.shape()].concat())
        } else {
            Ok(x.clone())
        };
    }
    let kernel = &KERNELS[usize::from(place.nccl_device == Some(scope.device()))];
    let args = args.with("call", format!("{name} of {}", x.shape_info()));
    Ok(scope.apply(kernel, &[Some(x)], &args, &[])?.remove(0))
}

/// In the accumulator's dtype, or in int64, in which integers wrap alike.
fn sum(scope: &mut Scope<'_>, name: &str, x: &NDArray) -> Result<NDArray> {
    let wide = scope.cast(x, if x.dtype().is_float() { x.dtype().accumulator() } else { DType::Int64 })?;
    exchange(scope, name, &wide, Args::new().with("kind", "sum"))
}

fn all_reduce(scope: &mut Scope<'_>, call: &Call<'_>, x: &NDArray) -> Result<NDArray> {
    let reduction = call.arg::<&str>("reduction")?;
    let name = format!("all_reduce to the {reduction}");
    let result = match reduction {
        "sum" => sum(scope, &name, x)?,
        "mean" => {
            let (total, size) = (sum(scope, &name, x)?, place()?.size as f64);
            scope.map([&total], |[total]| total / size)?
        }
        // The engines' own maxima lose NaN.
        _ => {
            let all = exchange(scope, &name, x, Args::new().with("kind", "gather"))?;
            scope.call(&format!("reduce_{reduction}"), &[&all], &Args::new().with("axes", [0]))?
        }
    };
    scope.cast(&result, x.dtype())
}

fn root(call: &Call<'_>) -> Result<usize> {
    let (root, size) = (call.arg("root")?, place()?.size);
    ensure!(root < size, Value, "`root` is {root}, but there are {size} rank(s)");
    Ok(root)
}

fn declare(name: &str, doc: &str, dtypes: DTypeSet) -> Op {
    Op::new(name, format!("{doc} Every rank must make the same call, with the same dtype and shape. With NCCL, device arrays stay off the host."))
        .input(Input::new("x", dtypes))
        .impure()
        .sample(Sample::new().random(&[3, 5]))
}

declare_ops![
    declare("all_reduce", "Combines x over the ranks, element by element.", DTypeSet::NUMERIC)
        .arg(
            Param::choice(
                "reduction",
                &["sum", "mean", "max", "min"],
                "How. A mean of integers is truncated."
            )
            .default("sum")
        )
        .shape(|call| Ok(call.input(0).clone()))
        .composite(|scope, call| Ok([all_reduce(scope, call, call.array(0)?)?]))
        .gradient(|scope, backward| {
            let dy = backward.upstream(0)?;
            if matches!(backward.arg("reduction")?, "sum" | "mean") {
                return Ok([all_reduce(scope, backward, &dy)?]);
            }
            // The ranks that hold the extreme share its gradient.
            let y = backward.result(scope, 0)?;
            let holds = scope.map([backward.array(0)?, &y], |[x, y]| x.eq(y).cast(x.dtype()))?;
            let [total, holders] =
                [sum(scope, "all_reduce's gradient", &dy)?, sum(scope, "all_reduce's gradient", &holds)?];
            Ok([scope.map([&total, &holds, &holders], |[total, holds, holders]| total * holds / holders)?])
        })
        .sample(Sample::new().random(&[4]).arg("reduction", "max")),
    declare("all_gather", "Every rank's x, stacked along a new first axis.", DTypeSet::ALL)
        .shape(|call| stacked(call.input(0)))
        .composite(|scope, call| Ok([exchange(
            scope,
            "all_gather",
            call.array(0)?,
            Args::new().with("kind", "gather")
        )?]))
        .gradient(|scope, backward| {
            let (totals, rank) =
                (sum(scope, "all_gather's gradient", &backward.upstream(0)?)?, place()?.rank);
            Ok([scope.reshape(&totals.slice(0, rank..rank + 1)?, backward.array(0)?.shape())?])
        }),
    declare("broadcast", "One rank's x.", DTypeSet::ALL)
        .arg(Param::count("root", "Which.").default(0))
        .shape(|call| root(call).map(|_| call.input(0).clone()))
        .composite(|scope, call| {
            let root = root(call)?;
            Ok([exchange(
                scope,
                &format!("broadcast from rank {root}"),
                call.array(0)?,
                Args::new().with("kind", "broadcast").with("root", root),
            )?])
        })
        .gradient(|scope, backward| {
            let total = sum(scope, "broadcast's gradient", &backward.upstream(0)?)?;
            Ok([(place()?.rank == root(backward)?).then_some(total)])
        }),
];
