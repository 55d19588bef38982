//! Scatter, sorting and scans at sizes that cross their kernels' tiles, and sizes that depend on data.

use ndgraph::{Args, Caller, DType, Device, Dim, Graph, NDArray, Order, Result, call};

use crate::{
    modes::InEveryMode,
    support::{array, assert_fails},
};

/// Numbers below `bound` in no simple order.
fn scrambled(count: usize, bound: i64) -> Vec<i64> {
    (1..=count as u64)
        .map(|at| (at.wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_pow(3) >> 33) as i64 % bound)
        .collect()
}

fn integers(op: &str, inputs: &[&NDArray], args: &Args, output: usize) -> Result<Vec<i64>> {
    call("cast", &[&call(op, inputs, args)?[output]], &Args::new().with("dtype", DType::Int64))?[0].to_vec()
}

fn cast(x: &NDArray, dtype: DType) -> NDArray {
    call("cast", &[x], &Args::new().with("dtype", dtype)).unwrap().remove(0)
}

fn load(text: &str) -> Graph {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("graph.json"), text).unwrap();
    Graph::load(folder.path().join("graph.json")).unwrap()
}

fn top_k_is_a_stable_sort_cut_short(device: Device) {
    for (rows, len, dtype) in [
        (700, 3, DType::Int64),
        (3, 600, DType::Float32),
        (2, 9000, DType::Float32),
        (1, 4097, DType::Int64),
        (2, 20_000, DType::Int32),
    ] {
        let mut keys = scrambled(rows * len, 500);
        // In rising order, each element displaces an earlier one.
        keys[..len].sort_unstable_by_key(|&key| if rows > 1 { key } else { 0 });
        let x = cast(&array(device, &keys, &[rows, len]), dtype);
        for k in [1, 3, len.min(500), len / 3, len] {
            let first = |row: &[i64]| {
                let mut order: Vec<_> = (0..len as i64).collect();
                order.sort_by_key(|&at| -row[at as usize]);
                order.into_iter().take(k)
            };
            let expected: Vec<_> = keys.chunks(len).flat_map(first).collect();
            assert!(
                integers("top_k", &[&x], &Args::new().with("k", k), 1).unwrap() == expected,
                "{k} of {rows}×{len}"
            );
        }
    }
}

fn scatters_take_every_duplicate_in_order(device: Device) {
    for (rows, count, row_len) in [(3, 2500, 1), (3, 2000, 1), (700, 2100, 3), (40, 1100, 32), (900, 300, 5)]
    {
        // Half of all updates go to one row, as a padding token's do.
        let targets: Vec<_> =
            scrambled(count, 2 * rows as i64).iter().map(|&row| row.min(rows as i64 - 1)).collect();
        let (start, updates) = (scrambled(rows * row_len, 9), scrambled(count * row_len, 99));
        let updates = Vec::from_iter(updates.iter().map(|update| update - 50));
        let x = cast(&array(device, &start, &[rows, row_len]), DType::Float32);
        let inputs = [
            &x,
            &array(device, &targets, &[count]),
            &cast(&array(device, &updates, &[count, row_len]), DType::Float32),
        ];
        for op in ["scatter_add", "scatter_upd", "scatter_max", "scatter_min"] {
            let mut expected = start.clone();
            for (at, &update) in updates.iter().enumerate() {
                let element = &mut expected[targets[at / row_len] as usize * row_len + at % row_len];
                *element = match op {
                    "scatter_add" => update + *element,
                    "scatter_max" => update.max(*element),
                    "scatter_min" => update.min(*element),
                    _ => update,
                };
            }
            assert!(
                integers(op, &inputs, &Args::new(), 0).unwrap() == expected,
                "{op} of {count} into {rows}×{row_len}"
            );
        }
    }
}

fn scans_carry_across_chunks(device: Device) {
    for shape @ [_, len, inner] in [[2, 5000, 1], [1, 40001, 1], [2, 300, 3], [1, 40, 600]] {
        let terms = scrambled(shape.iter().product(), 9);
        let x = cast(&array(device, &terms, &shape), DType::Float32);
        for (exclusive, reverse) in [(false, false), (true, true)] {
            let mut expected = vec![0; terms.len()];
            for line in 0..terms.len() / len {
                let mut total = 0;
                for step in 0..len {
                    let at = (line / inner * len + if reverse { len - 1 - step } else { step }) * inner
                        + line % inner;
                    total += terms[at];
                    expected[at] = total - if exclusive { terms[at] } else { 0 };
                }
            }
            let args = Args::new().with("axes", 1).with("exclusive", exclusive).with("reverse", reverse);
            assert!(
                integers("cumsum", &[&x], &args, 0).unwrap() == expected,
                "{shape:?}, reverse: {reverse}"
            );
        }
    }
}

fn integers_out_of_range_are_errors(device: Device) {
    let (x, update) = (array(device, &[0f32; 3], &[3]), array(device, &[1f32], &[1]));
    let refuses = |op, inputs: &[&NDArray], args: Args, part: &str| {
        assert_fails(integers(op, inputs, &args, 0), &[op, part])
    };
    for index in [3, -4, i64::MIN] {
        let (indices, part) = (array(device, &[index], &[1]), format!("index {index} is out of range"));
        refuses("scatter_add", &[&x, &indices, &update], Args::new(), &part);
        refuses("scatter_elements", &[&x, &indices, &update], Args::new(), &part);
        refuses("scatter_nd_update", &[&x, &indices.reshape(&[1, 1]).unwrap(), &update], Args::new(), &part);
    }
    for bad in [4, -1] {
        let list = array(device, &[bad], &[1]);
        refuses(
            "unsorted_segment_sum",
            &[&update, &list],
            Args::new().with("count", 4),
            &format!("segment id {bad} "),
        );
        let args = Args::new().with("sequence_axis", 1);
        refuses("reverse_sequence", &[&x.reshape(&[1, 3]).unwrap(), &list], args, &format!("length {bad} "));
    }
    refuses("segment_sum", &[&x, &array(device, &[0, 2, 1], &[3])], Args::new(), "2 comes before 1");
    refuses("compress", &[&update, &array(device, &[false, true], &[2])], Args::new(), "index 1 ");
    refuses("top_k", &[&x], Args::new().with("k", 4), "not 4");
    refuses("scatter_add", &[&x, &array(device, &[0, 1], &[2]), &update], Args::new(), "must have shape [2]");
}

fn a_graph_goes_on_with_the_shape_that_the_data_gave(device: Device) {
    let text = r#"{"ndgraph": 2, "inputs": {"x": {"dtype": "int64", "shape": [4]}}, "outputs": ["sums"], "nodes": [
        {"op": "where", "inputs": ["x"], "outputs": ["places"]},
        {"op": "gather_nd", "inputs": ["x", "places"], "outputs": ["kept"]},
        {"op": "unique", "inputs": ["kept"], "outputs": ["distinct", "inverse"]},
        {"op": "size", "inputs": ["distinct"], "outputs": ["count"]},
        {"op": "unsorted_segment_sum", "inputs": ["kept", "inverse", "count"], "outputs": ["sums"]}]}"#;
    let graph = load(text).in_every_mode(device).unwrap();
    for (x, sums) in [([5i64, 0, 2, 5], &[10i64, 2][..]), ([0; 4], &[]), ([1, 2, 3, 0], &[1, 2, 3])] {
        assert_eq!(
            graph.run(&[("x", &array(device, &x, &[4]))]).unwrap()[0].1.to_vec::<i64>().unwrap(),
            sums
        );
    }
}

fn a_table_gets_the_gradient_of_every_lookup(device: Device) {
    let graph = load(
        r#"{"ndgraph": 2, "outputs": ["loss"], "inputs": {"table": {"dtype": "float16", "shape": [3, 4]},
        "ids": {"dtype": "int32", "shape": [4098]}}, "nodes": [
        {"op": "embedding_lookup", "inputs": ["table", "ids"], "outputs": ["rows"]},
        {"op": "reduce_sum", "inputs": ["rows"], "outputs": ["loss"]}]}"#,
    );
    // Adding ones in float16 would stop at 2048.
    let ids = array(device, &[&[0, -3][..], &[2; 4096]].concat(), &[4098]);
    let table = cast(&array(device, &[0; 12], &[3, 4]), DType::Float16);
    let backward = graph.gradients("loss", &["table"]).unwrap().in_every_mode(device).unwrap();
    let gradient = cast(&backward.run(&[("table", &table), ("ids", &ids)]).unwrap()[1].1, DType::Int32);
    assert_eq!(gradient.to_vec::<i32>().unwrap(), [[2; 4], [0; 4], [4096; 4]].concat());
}

on_each_device!(
    a_table_gets_the_gradient_of_every_lookup,
    top_k_is_a_stable_sort_cut_short,
    scatters_take_every_duplicate_in_order,
    scans_carry_across_chunks,
    integers_out_of_range_are_errors,
    a_graph_goes_on_with_the_shape_that_the_data_gave
);

#[test]
fn an_array_for_an_output_must_have_the_size_that_the_data_gives() {
    let cond = array(Device::Cpu, &[false, true, false], &[3]);
    let caller = || Caller::new("where").input(&cond);
    assert_eq!(*caller().infer().unwrap()[0].shape, [Dim::Unknown, Dim::Known(1)]);
    let [fitting, larger] = [1, 2].map(|rows| NDArray::zeros(DType::Int64, &[rows, 1], Order::C).unwrap());
    caller().out(&fitting).run().unwrap();
    assert_eq!(fitting.to_vec::<i64>().unwrap(), [1]);
    assert_fails(caller().out(&larger).run(), &["int64[1, 1]", "[2, 1]"]);
}
