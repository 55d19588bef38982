use ndgraph::{Args, Caller, DType, Device, NDArray};

use super::{cast, run, values, vector};
use crate::{
    gradients::{assert_bp_matches_finite_differences, noise},
    support::{array, assert_close, assert_fails},
};

/// `f`, `g`, `f_len` and `g_len` for two items with 6 and 2 valid cells.
fn small(device: Device) -> [NDArray; 4] {
    [
        noise(device, &[2, 3, 4], 1),
        noise(device, &[2, 2, 4], 2),
        vector(device, &[3, 2]),
        vector(device, &[2, 1]),
    ]
}

fn gradients_match_finite_differences(device: Device) {
    let dropout = Args::new().with("relu", true).with("dropout_prob", 0.3).with("seed", 5);
    for args in [Args::new(), dropout.clone(), dropout.with("pack_output", true)] {
        assert_bp_matches_finite_differences("transducer_joint", &small(device).each_ref(), &args, 1);
    }
}

fn sizes_past_one_block_match_plain_loops(device: Device) {
    for [batch, frames, steps, width] in [[2, 5000, 3, 5], [2, 3, 1101, 12], [1, 40, 5, 1100], [70, 3, 2, 4]]
    {
        let [f, g, dh] = [
            (&[batch, frames, width][..], 1),
            (&[batch, steps, width], 2),
            (&[batch, frames, steps, width], 3),
        ]
        .map(|(shape, seed)| cast(&noise(device, shape, seed), DType::Float32));
        let lengths = |most: usize| (0..batch).map(|item| (most - item % 3) as i64).collect::<Vec<_>>();
        let (f_len, g_len, [fs, gs, dhs]) = (lengths(frames), lengths(steps), [&f, &g, &dh].map(values));
        let (mut h, mut df, mut dg) = (vec![-1.0; dhs.len()], vec![0.0; fs.len()], vec![0.0; gs.len()]);
        for (at, h) in h.iter_mut().enumerate() {
            let (f_row, step, column) = (at / width / steps, at / width % steps, at % width);
            let (item, frame) = (f_row / frames, f_row % frames);
            let (in_f, in_g) = (f_row * width + column, (item * steps + step) * width + column);
            if frame < f_len[item] as usize && step < g_len[item] as usize {
                *h = (fs[in_f] + gs[in_g]).max(0.0);
                df[in_f] += if *h > 0.0 { dhs[at] } else { 0.0 };
                dg[in_g] += if *h > 0.0 { dhs[at] } else { 0.0 };
            }
        }

        let inputs = [&f, &g, &vector(device, &f_len), &vector(device, &g_len), &dh];
        let args = Args::new().with("relu", true);
        assert_close(
            &run("transducer_joint", &inputs[..4], &args).unwrap()[0],
            &array(device, &h, dh.shape()),
            1e-7,
        );
        let gradients = run("transducer_joint_bp", &inputs, &args).unwrap();
        assert_close(&gradients[0], &array(device, &df, f.shape()), 1e-4);
        assert_close(&gradients[1], &array(device, &dg, g.shape()), 1e-4);
        h.retain(|&value| value >= 0.0);
        let packed = run("transducer_joint", &inputs[..4], &args.with("pack_output", true)).unwrap();
        assert_close(&packed[0], &array(device, &h, &[h.len() / width, width]), 1e-7);
    }
}

fn masking_selects_and_nan_passes_relu(device: Device) {
    let f = array(device, &[f64::NEG_INFINITY, f64::NAN, f64::INFINITY, 0.0], &[1, 1, 4]);
    let (g, one) = (array(device, &[0.0; 4], &[1, 1, 4]), vector(device, &[1]));
    let joined = |args: Args| run("transducer_joint_forward", &[&f, &g, &one, &one], &args).unwrap();
    let rectified = joined(Args::new().with("relu", true));
    assert_close(&rectified[0], &array(device, &[0.0, f64::NAN, f64::INFINITY, 0.0], &[1, 1, 1, 4]), 0.0);
    assert_eq!(values(&rectified[1]), [0.0, 1.0, 1.0, 0.0]);
    assert_eq!(values(&joined(Args::new().with("dropout_prob", 1.0))[0]), [0.0; 4]);

    let dh = f.reshape(&[1, 1, 1, 4]).unwrap();
    let gradients =
        run("transducer_joint_bp", &[&g, &g, &one, &one, &dh], &Args::new().with("relu", true)).unwrap();
    assert!(gradients.iter().all(|gradient| values(gradient) == [0.0; 4]));
}

fn a_seed_array_does_what_the_arg_does(device: Device) {
    let (inputs, seed, dh) = (small(device), u64::MAX - 5, noise(device, &[2, 3, 2, 4], 3));
    let seed_array = array(device, &[seed], &[]);
    for (op, others) in [("transducer_joint", &[None][..]), ("transducer_joint_bp", &[Some(&dh), None, None])]
    {
        let caller = Caller::new(op).inputs(&inputs).inputs(others.iter().copied()).arg("dropout_prob", 0.5);
        let first_output = |caller: Caller<'_>| values(&caller.run().unwrap()[0]);
        let by_array = first_output(caller.clone().input(&seed_array));
        assert_eq!(by_array, first_output(caller.clone().arg("seed", seed)));
        assert_ne!(by_array, first_output(caller.clone().arg("seed", 0)));
        assert_fails(caller.input(&seed_array).arg("seed", 1).run(), &["`seed` is given both"]);
    }
}

fn padded_data_ignores_batch_offset(device: Device) {
    let [f, g, f_len, g_len] = &small(device);
    let plain = run("transducer_joint", &[f, g, f_len, g_len], &Args::new()).unwrap();
    for offsets in [&[][..], &[-1, 99]] {
        let given =
            run("transducer_joint", &[f, g, f_len, g_len, &vector(device, offsets)], &Args::new()).unwrap();
        assert_close(&given[0], &plain[0], 0.0);
    }
}

fn bad_calls_are_refused(device: Device) {
    let ([f, g, f_len, g_len], ints) = (&small(device), |values: &[i64]| vector(device, values));
    let (padded, packed) = (Args::new(), Args::new().with("pack_output", true));
    let rows = |rows: usize| packed.clone().with("packed_batch", rows);
    let forward = |inputs: &[&NDArray], args: &Args, part: &str| {
        assert_fails(run("transducer_joint", inputs, args), &["transducer_joint", part]);
    };
    for args in [&padded, &packed, &rows(20)] {
        forward(&[f, g, &ints(&[3, 4]), g_len], args, "`f_len` of item 1 is 4, but must be from 0 to 3");
        forward(&[f, g, f_len, &ints(&[-1, 1])], args, "`g_len` of item 0 is -1");
        forward(&[f, g, &ints(&[3]), g_len], args, "`f_len`");
    }
    forward(&[&noise(device, &[2, 0, 4], 1), g, &ints(&[0, 1]), g_len], &padded, "`f_len` of item 1 is 1");
    forward(&[f, &noise(device, &[2, 2, 5], 1), f_len, g_len], &padded, "4 and 5");
    forward(&[f, g, f_len, g_len], &rows(7), "8 cells, but the packed array has 7 rows");
    forward(
        &[f, g, f_len, g_len, &ints(&[6, 9])],
        &packed,
        "`batch_offset` of item 1 is 9, but the lengths give 8",
    );
    forward(&[f, g, f_len, g_len, &ints(&[6])], &packed, "`batch_offset`");
    for probability in [-0.1, 1.5, f64::NAN] {
        forward(&[f, g, f_len, g_len], &Args::new().with("dropout_prob", probability), "`dropout_prob`");
    }

    let backward = |others: &[&NDArray], args: &Args, part: &str| {
        assert_fails(run("transducer_joint_bp", &[&[f, g, f_len, g_len], others].concat(), args), &[part]);
    };
    let dh = noise(device, &[8, 4], 3);
    backward(&[&dh], &padded, "`dh` has shape [8, 4], but `h` has [2, 3, 2, 4]");
    backward(&[&dh], &rows(9), "`dh` has shape [8, 4], but `h` has [9, 4]");
    backward(&[&noise(device, &[7, 4], 3)], &packed, "8 cells, but the packed array has 7 rows");
    backward(&[&noise(device, &[9, 4], 3)], &packed, "8 cells, but the packed array has 9 rows");
    backward(&[&dh, &array(device, &[1u8; 8], &[8, 1])], &packed, "`mask` has shape [8, 1]");
    backward(&[&dh, &array(device, &[1i32; 32], &[8, 4])], &packed, "`mask` must be uint8");
}

on_each_device!(
    gradients_match_finite_differences,
    sizes_past_one_block_match_plain_loops,
    masking_selects_and_nan_passes_relu,
    a_seed_array_does_what_the_arg_does,
    padded_data_ignores_batch_offset,
    bad_calls_are_refused,
);
