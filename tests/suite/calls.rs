//! Calls by name, their options and errors, and ops that users add.

use ndgraph::{
    Args, ArrayType, Caller, DType, DTypeSet, Device, ErrorKind, NDArray, Order, Registry, Slice, call,
    declare_ops, matrix,
    op::{Input, Op, Param, Sample, dispatch, workspace_bytes},
};

use crate::support::{array, assert_fails, wave};

fn run(name: &str, inputs: &[&NDArray], args: Args) -> NDArray {
    call(name, inputs, &args).unwrap().remove(0)
}

fn a_broadcast_column_repeats_along_rows(device: Device) {
    let column = array(device, &[1, 2, 3, 4], &[2, 2]).slice(1, 0..1).unwrap();
    assert_eq!(
        run("identity", &[&column.broadcast_to(&[2, 2]).unwrap()], Args::new()).to_vec::<i32>().unwrap(),
        [1, 1, 3, 3]
    );
    assert_eq!(
        run("broadcast_to", &[&column], Args::new().with("shape", [2, 2])).to_vec::<i32>().unwrap(),
        [1, 1, 3, 3]
    );
}

fn argmax_of_negative_values_finds_the_largest(device: Device) {
    for dtype in [DType::Int8, DType::Float16, DType::Float32] {
        let x = run("cast", &[&array(device, &[-2, -1], &[2])], Args::new().with("dtype", dtype));
        assert_eq!(run("argmax", &[&x], Args::new()).to_vec::<i64>().unwrap(), [1]);
    }
}

fn sums_of_ones_count_every_element(device: Device) {
    for len in [1, 255, 1023, 1025, 8193, 65_537, 1_000_003] {
        let ones = array(device, &vec![1f32; 3 * len], &[3, len]);
        for (ones, axis) in [(ones.clone(), 1), (ones.reshape(&[len, 3]).unwrap(), 0)] {
            assert_eq!(
                run("reduce_sum", &[&ones], Args::new().with("axes", axis)).to_vec::<f32>().unwrap(),
                [len as f32; 3]
            );
        }
    }
    // Adding one at a time, float32 would stop at 2^24.
    let many = array(device, &[1f32], &[1]).broadcast_to(&[1 << 25]).unwrap();
    assert_eq!(run("reduce_sum", &[&many], Args::new()).to_vec::<f32>().unwrap(), [33_554_432.0]);
}

fn positions_survive_being_split_among_threads(device: Device) {
    let mut values = vec![0f32; 200_000];
    (values[150_001], values[199_999], values[70_000], values[70_002]) = (5.0, 5.0, f32::NAN, f32::NAN);
    let pairs = array(device, &values, &[100_000, 2]);
    assert_eq!(
        run("argmax", &[&pairs], Args::new().with("axes", 0)).to_vec::<i64>().unwrap(),
        [35_000, 75_000]
    );
    assert_eq!(
        run("argmax", &[&pairs.slice(0, 40_000..100_000).unwrap()], Args::new()).to_vec::<i64>().unwrap(),
        [70_001]
    );
}

fn transposed_copies_move_every_element(device: Device) {
    for (batch, rows, columns) in [(1, 16, 16), (3, 17, 70), (2, 128, 200), (1, 333, 65)] {
        let values: Vec<_> = (0..batch * rows * columns).map(|index| index as u16).collect();
        let view = array(device, &values, &[batch, rows, columns]).permute(&[0, 2, 1]).unwrap();
        for dtype in [DType::UInt8, DType::UInt16, DType::Float32, DType::Int64] {
            let view = run("cast", &[&view], Args::new().with("dtype", dtype));
            let dense = NDArray::zeros(dtype, view.shape(), Order::C).unwrap();
            Caller::new("identity").input(&view).out(&dense).run().unwrap();
            assert_eq!(dense.to_scalars().unwrap(), view.to_scalars().unwrap());
        }
    }
}

fn arrays_of_rank_32_with_no_axes_to_merge_work(device: Device) {
    let shape: Vec<_> = (0..32).map(|axis| if axis % 5 == 0 { 2 } else { 1 }).collect();
    let x = array(device, &(0..128).collect::<Vec<i32>>(), &shape);
    let reversed = x.permute(&(0..32).rev().collect::<Vec<_>>()).unwrap().reshape(&shape).unwrap();
    let expected: Vec<_> =
        (0..128u8).map(|index| i32::from(index) + i32::from(index.reverse_bits() >> 1)).collect();
    assert_eq!(run("add", &[&x, &reversed], Args::new()).to_vec::<i32>().unwrap(), expected);
    assert_eq!(run("argmax", &[&reversed], Args::new()).to_vec::<i64>().unwrap(), [127]);
}

fn outputs_may_overlap_inputs_in_any_way(device: Device) {
    let x = array(device, &(0..3000).collect::<Vec<i32>>(), &[3000]);
    let (head, tail) = (x.slice(0, 0..2999).unwrap(), x.slice(0, 1..3000).unwrap());
    Caller::new("add").inputs([&head, &tail]).out(&tail).run().unwrap();
    assert!(x.to_vec::<i32>().unwrap().into_iter().eq((0..3000).map(|index| (2 * index - 1).max(0))));

    let y = array(device, &[1, 2, 3], &[3]);
    Caller::new("assign")
        .inputs([&y, &y.slice(0, Slice::new(None, None, -1)).unwrap()])
        .in_place()
        .run()
        .unwrap();
    assert_eq!(y.to_vec::<i32>().unwrap(), [3, 2, 1]);

    let scores = array(device, &[3f32, 3.0, 7.0, 7.0], &[2, 2]);
    assert!(Caller::new("softmax").input(&scores).in_place().run().unwrap()[0].shares_buffer(&scores));
    assert_eq!(scores.to_vec::<f32>().unwrap(), [0.5; 4]);
}

fn an_array_too_large_to_allocate_is_an_error(device: Device) {
    for side in [1 << 22, 1 << 40] {
        let one = array(device, &[1f32], &[1]);
        let sum = call(
            "add",
            &[&one.broadcast_to(&[side, 1]).unwrap(), &one.broadcast_to(&[side]).unwrap()],
            &Args::new(),
        );
        assert_eq!(sum.as_ref().unwrap_err().kind(), ErrorKind::Memory);
        assert_fails(sum, &["add", "too large"]);
    }
}

on_each_device!(
    a_broadcast_column_repeats_along_rows,
    argmax_of_negative_values_finds_the_largest,
    sums_of_ones_count_every_element,
    positions_survive_being_split_among_threads,
    transposed_copies_move_every_element,
    arrays_of_rank_32_with_no_axes_to_merge_work,
    outputs_may_overlap_inputs_in_any_way,
    an_array_too_large_to_allocate_is_an_error,
);

/// Maps cut tiles at the ends of long rows, and reductions do not.
#[test]
fn a_broadcast_column_changes_between_long_rows() {
    let (rows, len) = (5, 2500);
    let column = array(Device::Cpu, &[1f32, 2.0, 3.0, 4.0, 5.0], &[rows, 1]);
    let x = array(
        Device::Cpu,
        &(0..rows * len).map(|index| (index % 7) as f32).collect::<Vec<_>>(),
        &[rows, len],
    );
    let expected: Vec<_> = (0..rows * len).map(|index| (index % 7 * (1 + index / len)) as f32).collect();
    assert!(run("multiply", &[&x, &column], Args::new()).to_vec::<f32>().unwrap() == expected);
    let total = run("reduce_sum", &[&column.broadcast_to(&[rows, len]).unwrap()], Args::new());
    assert_eq!(total.to_vec::<f32>().unwrap(), [15.0 * len as f32]);
}

#[test]
fn sums_have_the_same_bits_with_any_number_of_threads() {
    let x =
        array(Device::Cpu, &(0..600_000).map(|index| (index as f32).sin()).collect::<Vec<_>>(), &[2000, 300]);
    let sums = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| {
            [vec![], vec![0], vec![1]]
                .map(|axes| run("reduce_sum", &[&x], Args::new().with("axes", axes)).to_vec::<f32>())
        })
    };
    assert_eq!(sums(1), sums(5));
}

#[test]
fn kernels_that_cut_their_work_have_the_same_bits_with_any_number_of_threads() {
    let images = || Args::new().with("layout", "NHWC").with("padding", 1);
    let cases: [(&str, &[&[usize]], Args); 8] = [
        ("matmul", &[&[70, 800], &[800, 90]], Args::new()),
        ("conv2d", &[&[1, 26, 30, 32], &[3, 3, 32, 128]], images()),
        ("conv2d", &[&[1, 23, 21, 43], &[3, 3, 1, 43]], images().with("groups", 43)),
        ("deconv2d", &[&[1, 5, 70, 4], &[4, 4, 40, 4]], images().with("strides", 2)),
        ("resize_bilinear", &[&[2, 15, 17, 16]], Args::new().with("size", [37, 41])),
        ("batchnorm_training", &[&[1030, 150], &[150], &[150]], Args::new()),
        ("ca_map", &[&[1, 31, 13, 19], &[1, 150, 13, 19]], Args::new()),
        ("ca_map", &[&[1, 69, 30, 40], &[1, 20, 30, 40]], Args::new()),
    ];
    for (name, shapes, args) in cases {
        let inputs: Vec<_> = shapes.iter().map(|shape| wave(shape, 0.5)).collect();
        let [one, five] = [1, 5].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| {
                run(name, &inputs.iter().collect::<Vec<_>>(), args.clone()).to_vec::<f32>().unwrap()
            })
        });
        assert!(one == five, "{name} of {shapes:?}");
    }
}

#[test]
fn mistakes_name_the_op_the_values_and_the_nearest_name() {
    let (x, n) = (array(Device::Cpu, &[1f32; 6], &[2, 3]), array(Device::Cpu, &[1, 2], &[2]));
    let none = Args::new();
    assert_fails(call("sofmax", &[&x], &none), &["unknown op `sofmax`", "did you mean `softmax`"]);
    assert_fails(call("sum", &[&x], &none), &["did you mean `reduce_sum`"]);
    assert_fails(
        call("reduce_sum", &[&x], &Args::new().with("keepdims", true)),
        &["reduce_sum", "did you mean `keep_dims`"],
    );
    assert_fails(
        call("softmax", &[&x], &Args::new().with("axis", 0.5)),
        &["softmax", "`axis`", "an integer", "0.5"],
    );
    assert_fails(call("softmax", &[&x], &Args::new().with("axis", 2)), &["softmax", "axis 2", "rank 2"]);
    assert_fails(call("softmax", &[&n], &none), &["softmax", "`x`", "float", "int32"]);
    assert_fails(call("add", &[&x, &n], &none), &["add", "[2, 3]", "[2]"]);
    assert_fails(call("add", &[&x], &none), &["add", "`y` is missing"]);
    assert_fails(call("neg", &[&x, &x], &none), &["neg", "too many inputs"]);
    assert_fails(call("cast", &[&x], &none), &["cast", "`dtype` is required"]);
    assert_fails(Caller::new("neg").input(&x).out(&n).run(), &["neg", "float32[2, 3]", "int32[2]"]);
}

#[test]
fn a_repeated_call_notices_new_args_dtypes_and_strides() {
    let x = array(Device::Cpu, &[-1f32, -2.0, -3.0, -4.0], &[2, 2]);
    let leak = |x: &NDArray, alpha: f64| {
        format!("{:?}", run("lrelu", &[x], Args::new().with("alpha", alpha)).to_vec::<f32>())
    };
    for _ in 0..2 {
        assert_eq!(leak(&x, 0.0), "Ok([-0.0, -0.0, -0.0, -0.0])");
        assert_eq!(leak(&x, -0.0), "Ok([0.0, 0.0, 0.0, 0.0])");
        assert_eq!(leak(&x, -1.0), "Ok([1.0, 2.0, 3.0, 4.0])");
        assert_eq!(leak(&x.permute(&[1, 0]).unwrap(), -1.0), "Ok([1.0, 3.0, 2.0, 4.0])");
        assert_fails(
            call("lrelu", &[&array(Device::Cpu, &[1; 4], &[2, 2])], &Args::new().with("alpha", -1.0)),
            &["int32"],
        );
    }
}

#[test]
fn shapes_are_inferred_without_running() {
    let column = array(Device::Cpu, &[1u8], &[1]).broadcast_to(&[1 << 25, 1]).unwrap();
    let row = array(Device::Cpu, &[0i8], &[1]).broadcast_to(&[1 << 25]).unwrap();
    assert_eq!(
        Caller::new("Div").inputs([&column, &row]).infer().unwrap(),
        [ArrayType::new(DType::Int16, &[1 << 25, 1 << 25][..])]
    );
}

declare_ops![
    Op::new("test_lerp", "x + weight * (y - x).")
        .input(Input::new("x", DTypeSet::FLOAT))
        .input(Input::like("y", 0))
        .arg(Param::float("weight", "How far to go towards y.").default(0.5))
        .map(|[x, y], call| Ok(x + (y - x) * call.arg::<f64>("weight")?))
        .sample(Sample::new().random(&[3, 5]).random(&[5]))
];

fn an_op_declared_in_another_crate_is_callable(device: Device) {
    let (x, y) = (array(device, &[0f32, 8.0], &[2]), array(device, &[4f32], &[]));
    assert_eq!(
        run("test_lerp", &[&x, &y], Args::new().with("weight", 0.25)).to_vec::<f32>().unwrap(),
        [1.0, 7.0]
    );
}

/// Reverses a vector by way of its workspace, leaving the last `skipped` elements unwritten.
fn reverser(name: &str, skipped: usize) -> Op {
    Op::new(name, "Reverses a vector.")
        .input(Input::new("x", DTypeSet::INDEXING))
        .shape(|call| Ok(ArrayType::new(call.input(0).dtype, call.dims::<1>(0)?)))
        .workspace(|call| Ok(workspace_bytes([(call.input(0).dtype, call.input(0).shape.extents()?[0])])))
        .cpu(move |k| {
            dispatch!(k.input(0).dtype(), T in INDEXING => {
                let staged = k.take_workspace::<T>(k.input(0).len())?;
                staged.copy_from_slice(k.read(0)?);
                k.write::<T>(0)?.iter_mut().zip(staged[skipped..].iter().rev()).for_each(|(y, &x)| *y = x);
                Ok(())
            })
        })
        .sample(Sample::new().random(&[5]))
}

fn an_op_registered_at_run_time_is_callable_in_its_registry_alone(device: Device) {
    let (registry, x) = (Registry::new(), array(device, &[1, 2, 3], &[3]));
    registry.register(reverser("flip", 0).aliases(["mirror"])).unwrap();
    let caller = Caller::new("mirror").registry(&registry).input(&x);
    assert_eq!(caller.run().unwrap()[0].to_vec::<i32>().unwrap(), [3, 2, 1]);
    assert_fails(call("flip", &[&x], &Args::new()), &["unknown op"]);

    let workspace = |bytes| NDArray::zeros(DType::UInt8, &[bytes], Order::C).unwrap();
    let needed = caller.workspace_bytes().unwrap();
    assert_eq!(
        caller.clone().workspace(&workspace(needed)).run().unwrap()[0].to_vec::<i32>().unwrap(),
        [3, 2, 1]
    );
    assert_fails(caller.clone().workspace(&workspace(needed - 1)).run(), &["workspace", &needed.to_string()]);
}

on_each_device!(
    an_op_declared_in_another_crate_is_callable,
    an_op_registered_at_run_time_is_callable_in_its_registry_alone
);

#[test]
fn a_refused_op_leaves_the_registry_as_it_was() {
    let registry = Registry::new();
    assert_fails(registry.register(reverser("flip", 0).aliases(["add"])), &["flip", "`add` is taken"]);
    assert_fails(registry.register(Op::new("flip", "")), &["flip", "no body"]);
    assert_fails(registry.get("flip"), &["unknown op"]);
}

#[test]
fn the_matrix_catches_planted_faults() {
    let registry = Registry::new();
    let lossy =
        Op::new("lossy", "").input(Input::new("x", DTypeSet::FLOAT)).sample(Sample::new().random(&[9]));
    let lossy = lossy.map(|[x], _| {
        Ok(if x.dtype() == DType::Float32 { x.cast(DType::Float16).cast(x.dtype()) } else { x })
    });
    let failing = |op: Op| {
        let name = op.name().to_owned();
        registry.register(op).unwrap();
        let cells = matrix::run(&registry, &[registry.get(&name).unwrap()], Device::Cpu, &|_, _| {});
        cells
            .into_iter()
            .filter(|cell| !cell.failures.is_empty())
            .flat_map(|cell| cell.dtypes)
            .collect::<Vec<_>>()
    };
    assert_eq!(failing(reverser("sound", 0)), []);
    assert_eq!(failing(reverser("forgetful", 1)), [DType::Int32, DType::Int64]);
    assert_eq!(failing(lossy), [DType::Float32]);
}
