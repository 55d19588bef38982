//! Convolution's gradients and resampling: sizes that samples do not reach, and bad input.

use ndgraph::{Args, Caller, DType, Device, Graph, NDArray, Node, call};

use crate::{
    linear::signs,
    modes::InEveryMode,
    support::{array, assert_close, assert_fails, wave},
};

/// A square layer over NHWC images with HWIO weights, padded by half its kernel.
#[derive(Clone, Copy, Debug)]
struct Layer {
    size: usize,
    kernel: usize,
    stride: usize,
    channels: usize,
    filters: usize,
    groups: usize,
}

impl Layer {
    const BATCH: usize = 3;

    /// Those of the input, the weights and the result.
    fn shapes(self) -> [[usize; 4]; 3] {
        let side = (self.size - 1) / self.stride + 1;
        [
            [Self::BATCH, self.size, self.size, self.channels],
            [self.kernel, self.kernel, self.channels / self.groups, self.filters],
            [Self::BATCH, side, side, self.filters],
        ]
    }

    /// The result and the gradients of the input and the weights, from the definition.
    fn plain(self, [x, w, dy]: &[Vec<f32>; 3]) -> [Vec<f32>; 3] {
        let (Self { size, kernel, stride, channels, filters, groups }, side) = (self, self.shapes()[2][1]);
        let [mut y, mut dx, mut dw] = [dy, x, w].map(|like| vec![0.0; like.len()]);
        let source =
            |at: usize, tap: usize| (at * stride + tap).checked_sub(kernel / 2).filter(|&at| at < size);
        for (output, tap) in
            (0..y.len()).flat_map(|output| (0..kernel * kernel).map(move |tap| (output, tap)))
        {
            let (pixel, filter, width) = (output / filters, output % filters, channels / groups);
            let place = source(pixel / side % side, tap / kernel).zip(source(pixel % side, tap % kernel));
            let Some((row, column)) = place else { continue };
            let first = ((pixel / side / side * size + row) * size + column) * channels
                + filter * groups / filters * width;
            for (input, weight) in (0..width).map(|i| (first + i, (tap * width + i) * filters + filter)) {
                y[output] += x[input] * w[weight];
                dx[input] += dy[output] * w[weight];
                dw[weight] += dy[output] * x[input];
            }
        }
        [y, dx, dw]
    }
}

/// The first takes several chunks on the CPU, the second Winograd's method, the third sums in parts on a GPU, and the depthwise ones every size of block.
fn large_layers_and_their_gradients_match_the_definition(device: Device) {
    for [size, kernel, stride, channels, filters, groups] in [
        [71, 3, 2, 32, 3, 1],
        [9, 3, 1, 64, 32, 1],
        [32, 3, 2, 4, 5, 1],
        [15, 3, 1, 59, 59, 59],
        [21, 5, 2, 40, 40, 40],
        [9, 1, 2, 24, 36, 2],
    ] {
        let layer = Layer { size, kernel, stride, channels, filters, groups };
        let values = [0, 1, 2].map(|i| signs(&layer.shapes()[i], i));
        let [x, w, dy] = [0, 1, 2].map(|i| array(device, &values[i], &layer.shapes()[i]));
        let args = Args::new()
            .with("layout", "NHWC")
            .with("strides", stride)
            .with("padding", kernel / 2)
            .with("groups", groups);
        let results =
            [call("conv2d", &[&x, &w], &args).unwrap(), call("conv2d_bp", &[&x, &w, &dy], &args).unwrap()]
                .concat();
        let results: Vec<_> = results.iter().map(|result| result.to_vec::<f32>().unwrap()).collect();
        assert!(results == layer.plain(&values), "{layer:?}");
    }
}

/// A GPU's chunks are larger, so it takes these for several of Winograd's tiles, of patches and of columns.
#[test]
#[ignore = "needs a GPU"]
fn gradients_in_several_chunks_match_the_cpu() {
    for (size, kernel, stride, channels, filters) in [(153, 3, 1, 64, 64), (401, 7, 2, 8, 5)] {
        let shapes = Layer { size, kernel, stride, channels, filters, groups: 1 }.shapes();
        let [x, w, dy] = [0, 1, 2].map(|i| array(Device::Cpu, &signs(&shapes[i], i), &shapes[i]));
        let caller = Caller::new("conv2d_bp")
            .inputs([&x, &w, &dy])
            .arg("layout", "NHWC")
            .arg("strides", stride)
            .arg("padding", kernel / 2);
        let run = |device| {
            Vec::from_iter(
                caller
                    .clone()
                    .device(device)
                    .run()
                    .unwrap()
                    .iter()
                    .map(|gradient| gradient.to_vec::<f32>().unwrap()),
            )
        };
        assert!(run(Device::Cuda(0)) == run(Device::Cpu), "{shapes:?}");
    }
}

fn ones(device: Device, shape: &[usize]) -> NDArray {
    array(device, &vec![1f32; shape.iter().product()], shape)
}

/// A decoder's block. Its plan has patches, matrices made on the host, and gradients that are written in parts.
fn a_planned_gradient_matches_direct_calls(device: Device) {
    let (x_shape, w_shape) = ([2, 4, 5, 6], [3, 3, 8, 4]);
    let [x, w] = [x_shape, w_shape].map(|shape| array(device, &signs(&shape, 1), &shape));
    let (strided, pooled) = (Args::new().with("strides", 2), Args::new().with("kernel", 2));
    let graph = Graph::new()
        .input("x", DType::Float32, x_shape.map(Into::into))
        .constant("w", w.to_device(Device::Cpu))
        .node(Node::new("deconv2d", &["x", "w"], &["a"]).arg("strides", 2))
        .node(Node::new("avgpool2d", &["a"], &["b"]).arg("kernel", 2))
        .node(Node::new("upsampling2d", &["b"], &["c"]).arg("factors", 2).arg("layout", "NCHW"))
        .node(Node::new("reduce_sum", &["c"], &["loss"]))
        .output("loss");
    let planned = graph
        .gradients("loss", &["x", "w"])
        .unwrap()
        .in_every_mode(device)
        .unwrap()
        .run(&[("x", &x)])
        .unwrap();

    let a = call("deconv2d", &[&x, &w], &strided).unwrap().remove(0);
    let db = array(device, &[4f32], &[1]).broadcast_to(&[2, 8, 10, 12]).unwrap();
    let da = call("avgpool2d_bp", &[&a, &db], &pooled).unwrap().remove(0);
    let direct = call("deconv2d_bp", &[&x, &w, &da], &strided).unwrap();
    assert_close(&planned[1].1, &direct[0], 0.0);
    assert_close(&planned[2].1, &direct[1], 0.0);
}

fn doubling_repeats_each_pixel(device: Device) {
    let x = array(device, &[1u8, 2, 3, 4], &[1, 1, 2, 2]);
    let y = call("upsampling2d", &[&x], &Args::new().with("factors", 2).with("layout", "NCHW")).unwrap();
    assert_eq!(y[0].to_vec::<u8>().unwrap(), [1, 1, 2, 2, 1, 1, 2, 2, 3, 3, 4, 4, 3, 3, 4, 4]);
}

fn resizing_keeps_channels_last(device: Device) {
    let x = ones(device, &[1, 3, 4, 8]).permute(&[0, 3, 1, 2]).unwrap();
    let y = call("resize", &[&x], &Args::new().with("sizes", [1, 8, 6, 8])).unwrap();
    assert_eq!(y[0].strides()[1..], [1, 64, 8]);
}

/// With many channels, the CPU resizes both axes in one pass.
#[test]
fn channels_are_resized_alike_together_and_alone() {
    let x = wave(&[2, 7, 9, 11], 0.0);
    for size in [[16, 13], [3, 4], [12, 5], [0, 2]] {
        let args = Args::new().with("size", size).with("half_pixel_centers", true);
        let resized = |x: &NDArray| call("resize_bilinear", &[x], &args).unwrap().remove(0);
        let together = resized(&x);
        for channel in (0..11).map(|channel| channel..channel + 1) {
            let alone = resized(&x.slice(3, channel.clone()).unwrap());
            assert_close(&together.slice(3, channel).unwrap(), &alone, 1e-6);
        }
    }
}

fn a_wild_box_is_an_error(device: Device) {
    let align = |corners: [f32; 4], image: i32| {
        let inputs =
            [&ones(device, &[2, 1, 4, 4]), &array(device, &corners, &[1, 4]), &array(device, &[image], &[1])];
        call("roi_align", &inputs, &Args::new().with("size", 2))?[0].to_vec::<f32>()
    };
    assert_fails(align([0.0, 0.0, 2.0, 2.0], 2), &["box 0", "image 2"]);
    assert_fails(align([0.0, 0.0, f32::INFINITY, 2.0], 1), &["box 0", "4096 samples"]);
}

on_each_device!(
    large_layers_and_their_gradients_match_the_definition,
    a_planned_gradient_matches_direct_calls,
    doubling_repeats_each_pixel,
    resizing_keeps_channels_last,
    a_wild_box_is_an_error
);

#[test]
fn geometry_that_does_not_fit_is_named() {
    let (x, w) = (ones(Device::Cpu, &[1, 2, 3, 3]), ones(Device::Cpu, &[2, 2, 4, 3]));
    assert_fails(call("deconv2d", &[&x, &w], &Args::new()), &["deconv2d", "2 channels", "HWOI", "take 3"]);
    let w = ones(Device::Cpu, &[2, 2, 4, 2]);
    assert_fails(
        call("deconv2d", &[&x, &w], &Args::new().with("padding", 3)),
        &["padding of 6", "4 elements"],
    );
    assert_fails(
        call("resize", &[&x], &Args::new().with("sizes", [1, 2, 3, 1i64 << 40])),
        &["axis 3", "limit"],
    );
    assert_fails(call("resize", &[&x], &Args::new()), &["`sizes`", "`scales`"]);
    let (columns, args) =
        (ones(Device::Cpu, &[1, 4, 5]), Args::new().with("size", [3, 3]).with("kernel", [2, 2]));
    assert_fails(call("col2im", &[&columns], &args), &["col2im", "[2, 2] windows", "[1, 4, 5]"]);
}
