# Written by `python -m ndgraph._stubs > python/ndgraph/ops.pyi`.

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypedDict, Unpack

_Ints = int | Sequence[int]

class _Options(TypedDict, total=False):
    device: str | None
    stream: object
    out: object
    workspace: object

# For ops that are added at run time.
def __getattr__(name: str) -> Callable[..., Any]: ...
def abs(x: object, **options: Unpack[_Options]) -> Any:
    'The absolute value.'
def absolute_difference_loss(predictions: object, weights: object, labels: object, *, reduction: Literal["none", "sum", "mean_by_weight", "mean_by_nonzero_weight"] = 'mean_by_nonzero_weight', **options: Unpack[_Options]) -> Any:
    '|predictions - labels|, weighted and reduced.'
def absolute_difference_loss_grad(predictions: object, weights: object, labels: object, *, reduction: Literal["none", "sum", "mean_by_weight", "mean_by_nonzero_weight"] = 'mean_by_nonzero_weight', **options: Unpack[_Options]) -> Any:
    'The gradient of the sum of absolute_difference_loss by predictions, weights, labels.'
def acos(x: object, **options: Unpack[_Options]) -> Any:
    'The inverse cosine.'
def acosh(x: object, **options: Unpack[_Options]) -> Any:
    'The inverse hyperbolic cosine.'
def ada_delta_updater(gradient: object, u: object, v: object, rho_: object = None, epsilon_: object = None, *, rho: float = 0.95, epsilon: float = 1e-06, **options: Unpack[_Options]) -> Any:
    'AdaDelta. u and v are moving averages of the squares of the gradient and of the update, which is gradient * sqrt((v + epsilon) / (next_u + epsilon)). Each arg can be given as an input of one element instead.'
def ada_grad_updater(gradient: object, state: object, lr_: object = None, epsilon_: object = None, *, lr: float = 0.1, epsilon: float = 1e-06, **options: Unpack[_Options]) -> Any:
    "AdaGrad. The state is the sum of the gradient's squares, and the update is lr * gradient / (sqrt(next_state) + epsilon). Each arg can be given as an input of one element instead."
def ada_max_updater(gradient: object, u: object, m: object, lr_: object = None, beta1_: object = None, beta2_: object = None, epsilon_: object = None, iteration_: object = None, *, lr: float = 0.001, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-08, iteration: int = 0, **options: Unpack[_Options]) -> Any:
    'AdaMax. m is a moving average of the gradient, and next_u = max(beta2 * u, |gradient| + epsilon). With t = iteration + 1, the update is lr / (1 - beta1^t) * next_m / next_u. Each arg can be given as an input of one element instead.'
def adabelief_updater(gradient: object, u: object, m: object, lr_: object = None, beta1_: object = None, beta2_: object = None, epsilon_: object = None, iteration_: object = None, *, lr: float = 0.001, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-08, iteration: int = 0, **options: Unpack[_Options]) -> Any:
    'AdaBelief: adam_updater, where u is a moving average of (gradient - next_m) squared. Each arg can be given as an input of one element instead.'
def adam_updater(gradient: object, u: object, m: object, lr_: object = None, beta1_: object = None, beta2_: object = None, epsilon_: object = None, iteration_: object = None, *, lr: float = 0.001, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-08, iteration: int = 0, **options: Unpack[_Options]) -> Any:
    "Adam. u and m are moving averages of the gradient's squares and of the gradient. With t = iteration + 1, the update is lr * sqrt(1 - beta2^t) / (1 - beta1^t) * next_m / (sqrt(next_u) + epsilon). As in TensorFlow, and unlike PyTorch, epsilon is added before the correction for bias. An lr of 0 gives 0, where ND4J takes a step of epsilon. Each arg can be given as an input of one element instead."
def add(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'x + y.'
def add_bp(x: object, y: object, dz: object, **options: Unpack[_Options]) -> Any:
    'The gradient of add by x, y.'
def add_lists(a: object, b: object, **options: Unpack[_Options]) -> Any:
    "The sums of two lists' items, of which unwritten ones count as zeros."
def adjust_contrast(x: object, factor_: object = None, *, factor: float | None = None, **options: Unpack[_Options]) -> Any:
    "Scales each value's distance from its channel's mean over all the images. Channels are last."
def adjust_contrast_v2(x: object, factor_: object = None, *, factor: float | None = None, **options: Unpack[_Options]) -> Any:
    "Scales each value's distance from its channel's mean in its own image. Channels are last."
def adjust_hue(x: object, delta_: object = None, *, axis: int = -1, delta: float | None = None, **options: Unpack[_Options]) -> Any:
    'Rotates the hue of RGB pixels.'
def adjust_saturation(x: object, factor_: object = None, *, axis: int = -1, factor: float | None = None, **options: Unpack[_Options]) -> Any:
    'Scales the HSV saturation of RGB pixels, and clamps it between 0 and 1.'
def affine_grid(theta: object, size_: object = None, *, size: _Ints | None = None, align_corners: bool = False, **options: Unpack[_Options]) -> Any:
    'The grid for `grid_sample` that applies a batch of 2×3 or 3×4 affine matrices.'
def after(x: object, others: object, **options: Unpack[_Options]) -> Any:
    'x, once the other inputs are computed. So a check among them is not dropped.'
def all_gather(x: object, **options: Unpack[_Options]) -> Any:
    "Every rank's x, stacked along a new first axis. Every rank must make the same call, with the same dtype and shape. With NCCL, device arrays stay off the host."
def all_reduce(x: object, *, reduction: Literal["sum", "mean", "max", "min"] = 'sum', **options: Unpack[_Options]) -> Any:
    'Combines x over the ranks, element by element. Every rank must make the same call, with the same dtype and shape. With NCCL, device arrays stay off the host.'
def alpha_dropout(x: object, noise_shape_: object = None, seed_: object = None, *, noise_shape: _Ints | None = None, seed: int | None = None, keep_probability: float, scale: float | None = None, shift: float | None = None, dropped_value: float = -1.7580993408473766, **options: Unpack[_Options]) -> Any:
    'Sets elements to dropped_value at random, and gives scale times the result plus shift. By default it keeps a mean of 0 and a variance of 1, for selu.'
def alpha_dropout_bp(x: object, dy: object, noise_shape_: object = None, seed_: object = None, *, noise_shape: _Ints | None = None, seed: int | None = None, keep_probability: float, scale: float | None = None, shift: float | None = None, dropped_value: float = -1.7580993408473766, **options: Unpack[_Options]) -> Any:
    "The gradient of alpha_dropout by x. ND4J's also multiplies it by the forward's result."
def ams_grad_updater(gradient: object, u: object, m: object, max_u: object, lr_: object = None, beta1_: object = None, beta2_: object = None, epsilon_: object = None, iteration_: object = None, *, lr: float = 0.001, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-08, iteration: int = 0, **options: Unpack[_Options]) -> Any:
    'AMSGrad: adam_updater, which divides by the square root of the largest u so far. Each arg can be given as an input of one element instead.'
def apply_sgd(weights: object, gradient: object, lr_: object = None, *, lr: float = 0.001, **options: Unpack[_Options]) -> Any:
    'weights - lr * gradient. `lr` can be given as an input of one element instead.'
ApplyGradientDescent = apply_sgd
def argamax(x: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, dtype: object = 'int64', **options: Unpack[_Options]) -> Any:
    'The position of the first largest absolute value, or of the first NaN. Over several axes, positions count in c order.'
def argamin(x: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, dtype: object = 'int64', **options: Unpack[_Options]) -> Any:
    'The position of the first smallest absolute value, or of the first NaN. Over several axes, positions count in c order.'
def argmax(x: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, dtype: object = 'int64', **options: Unpack[_Options]) -> Any:
    'The position of the first largest value, or of the first NaN. Over several axes, positions count in c order.'
def argmaxpool1d(x: object, *, kernel: _Ints, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCW", "NWC"] = 'NCW', ceil_mode: bool = False, **options: Unpack[_Options]) -> Any:
    'Where the first maximum of each window is among the pixels of its image, counted in c order. A window that holds only padding gives -1.'
def argmaxpool2d(x: object, *, kernel: _Ints, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCHW", "NHWC"] = 'NCHW', ceil_mode: bool = False, **options: Unpack[_Options]) -> Any:
    'Where the first maximum of each window is among the pixels of its image, counted in c order. A window that holds only padding gives -1.'
def argmaxpool3d(x: object, *, kernel: _Ints, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCDHW", "NDHWC"] = 'NCDHW', ceil_mode: bool = False, **options: Unpack[_Options]) -> Any:
    'Where the first maximum of each window is among the pixels of its image, counted in c order. A window that holds only padding gives -1.'
def argmin(x: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, dtype: object = 'int64', **options: Unpack[_Options]) -> Any:
    'The position of the first smallest value, or of the first NaN. Over several axes, positions count in c order.'
def asin(x: object, **options: Unpack[_Options]) -> Any:
    'The inverse sine.'
def asinh(x: object, **options: Unpack[_Options]) -> Any:
    'The inverse hyperbolic sine.'
def assign(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'y, broadcast against x and converted to its dtype. Called in place, it writes y into x.'
set = assign
copy = assign
def assign_bp(x: object, y: object, dz: object, **options: Unpack[_Options]) -> Any:
    'The gradient of assign by x, y.'
def atan(x: object, **options: Unpack[_Options]) -> Any:
    'The inverse tangent.'
def atan2(y: object, x: object, **options: Unpack[_Options]) -> Any:
    'The angle of the point (x, y), from -pi to pi.'
tf_atan2 = atan2
def atanh(x: object, **options: Unpack[_Options]) -> Any:
    'The inverse hyperbolic tangent.'
def attention(q: object, k: object, v: object, mask: object = None, *, scale: float | None = None, causal: bool = False, masked_rows: Literal["zeros", "nan"] = 'zeros', **options: Unpack[_Options]) -> Any:
    'softmax(scale * q kᵀ + mask) v, without storing the scores. q is [.., heads, queries, depth], k is [.., heads, keys, depth] and v is [.., heads, keys, width]. Leading axes broadcast, and k and v may have fewer heads, each shared by consecutive heads of q. The mask broadcasts to [.., heads, queries, keys]: floats are added, and bools are true for the keys to attend to. On CUDA the weights of halves are rounded to their dtype before they meet v, and a key whose addend is 60,000 or more below the largest of its row may be skipped.'
scaled_dot_product_attention = attention
def attention_bp(q: object, k: object, v: object, mask: object = None, dy: object = None, *, scale: float | None = None, causal: bool = False, masked_rows: Literal["zeros", "nan"] = 'zeros', **options: Unpack[_Options]) -> Any:
    'The gradient of attention by q, k, v.'
def avgpool1d(x: object, *, kernel: _Ints, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCW", "NWC"] = 'NCW', ceil_mode: bool = False, count_padding: bool = False, **options: Unpack[_Options]) -> Any:
    'The mean of each window.'
def avgpool2d(x: object, *, kernel: _Ints, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCHW", "NHWC"] = 'NCHW', ceil_mode: bool = False, count_padding: bool = False, **options: Unpack[_Options]) -> Any:
    'The mean of each window.'
AvgPool2D = avgpool2d
AvgPool = avgpool2d
avgpool = avgpool2d
def avgpool2d_bp(x: object, dy: object, *, kernel: _Ints, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCHW", "NHWC"] = 'NCHW', ceil_mode: bool = False, count_padding: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of avgpool2d by x.'
def avgpool3d(x: object, *, kernel: _Ints, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCDHW", "NDHWC"] = 'NCDHW', ceil_mode: bool = False, count_padding: bool = False, **options: Unpack[_Options]) -> Any:
    'The mean of each window.'
avgpool3dnew = avgpool3d
def avgpool3d_bp(x: object, dy: object, *, kernel: _Ints, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCDHW", "NDHWC"] = 'NCDHW', ceil_mode: bool = False, count_padding: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of avgpool3d by x.'
avgpool3dnew_bp = avgpool3d_bp
def axpy(x: object, y: object, alpha_: object = None, *, alpha: float = 1.0, **options: Unpack[_Options]) -> Any:
    'alpha * x + y.'
def batch_to_space(x: object, crops_: object = None, *, crops: _Ints | None = None, block_size: int, **options: Unpack[_Options]) -> Any:
    'batch_to_space_nd for NHWC images and square blocks.'
def batch_to_space_nd(x: object, block_shape_: object = None, crops_: object = None, *, block_shape: _Ints | None = None, crops: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'Interleaves parts of the batch as blocks of positions, and crops.'
def batched_gemm(alpha: object, beta: object, *matrices: object, transpose_a: bool = False, transpose_b: bool = False, **options: Unpack[_Options]) -> Any:
    'alpha[i] * a[i] @ b[i] for each i, where `matrices` lists every a and then every b. As in ND4J, beta scales the earlier contents of the outputs, which are zeros.'
def batchnorm(x: object, mean: object, variance: object, gamma: object = None, beta: object = None, *, axes: _Ints = [-1], epsilon: float = 1e-05, momentum: float = 0.9, **options: Unpack[_Options]) -> Any:
    '(x - mean) / sqrt(variance + epsilon) * gamma + beta, with given statistics.'
def batchnorm_bp(x: object, mean: object, variance: object, gamma: object = None, beta: object = None, dy: object = None, *, axes: _Ints = [-1], epsilon: float = 1e-05, momentum: float = 0.9, **options: Unpack[_Options]) -> Any:
    'The gradient of batchnorm by x, mean, variance, gamma, beta. The statistics count as inputs of their own, whereas ND4J takes them to be those of x. For that, use batchnorm_training_bp.'
def batchnorm_training(x: object, gamma: object, beta: object, *, eps: float = 1e-05, **options: Unpack[_Options]) -> Any:
    'Normalises each channel of [N, C, ...] by its own mean and biased variance, then applies gamma and beta. Both statistics are returned as float64.'
def batchnorm_training_bp(x: object, gamma: object, beta: object, dy: object, mean: object = None, variance: object = None, *, eps: float = 1e-05, **options: Unpack[_Options]) -> Any:
    'The gradients of batchnorm_training. Passing its mean and variance saves a pass over x.'
def betainc(a: object, b: object, x: object, **options: Unpack[_Options]) -> Any:
    'The regularised incomplete beta function of a and b at x. Only x has a gradient.'
BetaInc = betainc
betaInc = betainc
def bias_add(x: object, bias: object, *, channels_first: bool = False, **options: Unpack[_Options]) -> Any:
    'Adds a value to each channel.'
biasadd = bias_add
def bias_add_bp(x: object, bias: object, dy: object, *, channels_first: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of bias_add by x, bias.'
biasadd_bp = bias_add_bp
BiasAddGrad = bias_add_bp
def bincount(values: object, weights: object = None, min_length_: object = None, max_length_: object = None, *, min_length: int | None = None, max_length: int | None = None, keep_dtype: bool = False, **options: Unpack[_Options]) -> Any:
    'How often each of 0, 1 and so on occurs, or the sum of its weights. A negative value is an error.'
def bitcast(x: object, *, dtype: object, **options: Unpack[_Options]) -> Any:
    'The bytes of x, read as another dtype. A narrower dtype adds a last axis, and a wider one consumes it.'
BitCast = bitcast
def bits_hamming_distance(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'The number of bits, in all the elements, in which x and y differ.'
def bitwise_and(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'The bits that are set in both x and y.'
def bitwise_or(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'The bits that are set in x or y.'
def bitwise_xor(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'The bits that are set in just one of x and y.'
def blackman_window(size_: object = None, *, dtype: object = 'float32', size: int | None = None, periodic: bool = True, **options: Unpack[_Options]) -> Any:
    '0.42 - 0.5 cos(t) + 0.08 cos(2t), as t goes from 0 to 2 pi.'
def boolean_and(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'Whether both are true.'
def boolean_not(x: object, **options: Unpack[_Options]) -> Any:
    'Whether x is false.'
def boolean_or(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'Whether either is true.'
def boolean_xor(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'Whether exactly one is true.'
def broadcast(x: object, *, root: int = 0, **options: Unpack[_Options]) -> Any:
    "One rank's x. Every rank must make the same call, with the same dtype and shape. With NCCL, device arrays stay off the host."
def broadcast_dynamic_shape(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'The shape to which the shapes x and y broadcast.'
def broadcast_gradient_args(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'The axes that broadcasting the shapes x and y adds to each or stretches, over which its gradient is summed.'
broadcastgradientargs = broadcast_gradient_args
BroadcastGradientArgs = broadcast_gradient_args
def broadcast_to(x: object, shape_: object = None, *, shape: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'A read-only view of x repeated to a shape.'
def ca_map(w: object, v: object, **options: Unpack[_Options]) -> Any:
    "For each pixel, the weighted sum of v over its row and column. w is ordered as ca_weight's result."
ca_map_forward = ca_map
def ca_map_bp(w: object, v: object, dout: object, **options: Unpack[_Options]) -> Any:
    'The gradients of ca_map.'
ca_map_backward = ca_map_bp
def ca_weight(q: object, k: object, **options: Unpack[_Options]) -> Any:
    'The dot product of each pixel of q with the pixels of k in its row and column. From [N, C, H, W] it gives [N, H + W - 1, H, W]: the whole row, then the column without the pixel itself.'
ca_forward = ca_weight
def ca_weight_bp(q: object, k: object, dw: object, **options: Unpack[_Options]) -> Any:
    'The gradients of ca_weight.'
ca_backward = ca_weight_bp
def cast(x: object, *, dtype: object, **options: Unpack[_Options]) -> Any:
    'Converts to another dtype. Integers wrap, floats saturate, NaN gives 0, and anything but zero is true.'
Cast = cast
def ceil(x: object, **options: Unpack[_Options]) -> Any:
    'Rounds up.'
def check_numerics(x: object, **options: Unpack[_Options]) -> Any:
    'A copy of x, of which an infinite or NaN element is an error.'
def cholesky(x: object, **options: Unpack[_Options]) -> Any:
    'The lower triangular L for which L @ Lᵀ = x, for symmetric positive definite matrices.'
def choose(x: object, y: object = None, *, condition: Literal["near", "not_near", "less", "greater", "less_equal", "greater_equal", "abs_less", "abs_greater", "infinite", "nan", "equal", "not_equal", "abs_greater_equal", "abs_less_equal", "finite", "not_finite"], value: float = 0.0, tolerance: float = 1e-05, **options: Unpack[_Options]) -> Any:
    'The elements of x that meet a condition, in c order, and their number.'
def clip_by_average_norm(x: object, axes_: object = None, *, axes: _Ints | None = None, max_norm: float, **options: Unpack[_Options]) -> Any:
    'x, scaled down wherever its 2-norm over some axes, divided by the number of those elements, is above max_norm.'
clipbyavgnorm = clip_by_average_norm
def clip_by_average_norm_bp(x: object, dy: object, axes_: object = None, *, axes: _Ints | None = None, max_norm: float, **options: Unpack[_Options]) -> Any:
    'The gradient of clip_by_average_norm by x.'
clipbyavgnorm_bp = clip_by_average_norm_bp
def clip_by_global_norm(*x: object, max_norm: float, **options: Unpack[_Options]) -> Any:
    'The arrays, scaled down alike if the 2-norm of all their elements is above max_norm. The last output is that norm, before scaling.'
def clip_by_norm(x: object, axes_: object = None, *, axes: _Ints | None = None, max_norm: float, **options: Unpack[_Options]) -> Any:
    'x, scaled down wherever its 2-norm over some axes is above max_norm.'
clipbynorm = clip_by_norm
def clip_by_norm_bp(x: object, dy: object, axes_: object = None, *, axes: _Ints | None = None, max_norm: float, **options: Unpack[_Options]) -> Any:
    'The gradient of clip_by_norm by x.'
clipbynorm_bp = clip_by_norm_bp
def clip_by_value(x: object, *, min: float = ..., max: float = ..., **options: Unpack[_Options]) -> Any:
    'x, clamped between min and max. If min is above max, the result is max.'
clipbyvalue = clip_by_value
ClipByValue = clip_by_value
def clone_list(list: object, **options: Unpack[_Options]) -> Any:
    'The same list.'
TensorArrayIdentityV3 = clone_list
tensorarrayidentityv3 = clone_list
def col2im(columns: object, size_: object = None, kernel_: object = None, *, size: _Ints | None = None, kernel: _Ints | None = None, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, **options: Unpack[_Options]) -> Any:
    'Sums patches, as `im2col` gives them, into channels-first images of 1 to 3 spatial axes.'
def compare_and_bitpack(x: object, threshold: object, **options: Unpack[_Options]) -> Any:
    'Whether x > threshold, with each eight results along the last axis in a byte, the first in its highest bit. Bools are packed as they are.'
def compress(x: object, cond: object, *, axis: int | None = None, **options: Unpack[_Options]) -> Any:
    "The slices of x along an axis at which the vector cond is true. One that is true past the axis's end is an error."
def concat(*x: object, axis: int = 0, axis_is_last_input: bool = False, **options: Unpack[_Options]) -> Any:
    'Joins arrays along an axis that they have.'
ParallelConcat = concat
concat_v2 = concat
concatv2 = concat
def concat_bp(*x: object, axis: int = 0, axis_is_last_input: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of concat by each part. That of the result follows the parts.'
def concat_list(list: object, *, axis: int = 0, **options: Unpack[_Options]) -> Any:
    'All the items, joined along an axis that they have.'
TensorArrayConcatV3 = concat_list
tensorarrayconcatv3 = concat_list
def confusion_matrix(labels: object, predictions: object, weights: object = None, *, count: int | None = None, keep_dtype: bool = False, **options: Unpack[_Options]) -> Any:
    'y[i, j] is how often the label is i and the prediction j, or the sum of the weights where they are.'
def conv1d(x: object, w: object, bias: object = None, *, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower", "causal"] = 'explicit', layout: Literal["NCW", "NWC"] = 'NCW', weight_layout: Literal["WIO", "OIW", "OWI"] = 'WIO', groups: int = 1, **options: Unpack[_Options]) -> Any:
    'Cross-correlates sequences with filters, and adds a bias. The padding mode "causal" pads only the beginning, so that no output sees a later input.'
def conv1d_bp(x: object, w: object, bias: object = None, dy: object = None, *, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower", "causal"] = 'explicit', layout: Literal["NCW", "NWC"] = 'NCW', weight_layout: Literal["WIO", "OIW", "OWI"] = 'WIO', groups: int = 1, **options: Unpack[_Options]) -> Any:
    'The gradient of conv1d by x, w, bias.'
def conv2d(x: object, w: object, bias: object = None, *, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCHW", "NHWC"] = 'NCHW', weight_layout: Literal["HWIO", "OIHW", "OHWI"] = 'HWIO', groups: int = 1, **options: Unpack[_Options]) -> Any:
    "Cross-correlates images with filters, and adds a bias. Wide 3×3 layers use Winograd's method, in which an infinite input may give NaN."
def conv2d_bp(x: object, w: object, bias: object = None, dy: object = None, *, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCHW", "NHWC"] = 'NCHW', weight_layout: Literal["HWIO", "OIHW", "OHWI"] = 'HWIO', groups: int = 1, **options: Unpack[_Options]) -> Any:
    'The gradient of conv2d by x, w, bias.'
def conv3d(x: object, w: object, bias: object = None, *, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCDHW", "NDHWC"] = 'NCDHW', weight_layout: Literal["DHWIO", "OIDHW", "ODHWI"] = 'DHWIO', groups: int = 1, **options: Unpack[_Options]) -> Any:
    'Cross-correlates volumes with filters, and adds a bias.'
conv3dnew = conv3d
def conv3d_bp(x: object, w: object, bias: object = None, dy: object = None, *, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCDHW", "NDHWC"] = 'NCDHW', weight_layout: Literal["DHWIO", "OIDHW", "ODHWI"] = 'DHWIO', groups: int = 1, **options: Unpack[_Options]) -> Any:
    'The gradient of conv3d by x, w, bias.'
conv3dnew_bp = conv3d_bp
def conv_integer(x: object, w: object, x_zero_point: object = None, w_zero_point: object = None, *, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', groups: int = 1, **options: Unpack[_Options]) -> Any:
    'The convolution of 8-bit integers less their zero points, as int32. x is [batch, channels, ..] and w is [filters, channels of a group, ..], with one to three spatial axes. x has one zero point, and w has one, or one for each filter. The sums are exact, and wrap.'
def cos(x: object, **options: Unpack[_Options]) -> Any:
    'The cosine.'
def cosh(x: object, **options: Unpack[_Options]) -> Any:
    'The hyperbolic cosine.'
def cosine_distance_loss(predictions: object, weights: object, labels: object, *, axis: int = -1, reduction: Literal["none", "sum", "mean_by_weight", "mean_by_nonzero_weight"] = 'mean_by_nonzero_weight', **options: Unpack[_Options]) -> Any:
    '1 - the dot product of predictions and labels along an axis, weighted and reduced. Both should have unit length. The axis is kept, with extent 1.'
def cosine_distance_loss_grad(predictions: object, weights: object, labels: object, *, axis: int = -1, reduction: Literal["none", "sum", "mean_by_weight", "mean_by_nonzero_weight"] = 'mean_by_nonzero_weight', **options: Unpack[_Options]) -> Any:
    'The gradient of the sum of cosine_distance_loss by predictions, weights, labels.'
def create(shape_: object = None, *, shape: _Ints | None = None, dtype: object = 'float32', order: Literal["c", "f"] = 'c', **options: Unpack[_Options]) -> Any:
    'An array of zeros. ND4J can leave it unset; this never does.'
def create_list(size_: object = None, *, size: _Ints | None = None, dtype: object = None, element_shape: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'A list of unwritten items.'
TensorArrayV3 = create_list
tensorarrayv3 = create_list
TensorArrayCreateV3 = create_list
tensorarraycreatev3 = create_list
def crelu(x: object, **options: Unpack[_Options]) -> Any:
    'relu(x) and relu(-x), joined along the last axis.'
def crelu_bp(x: object, dy: object, **options: Unpack[_Options]) -> Any:
    'The gradient of crelu by x.'
def criss_cross_attention(q: object, k: object, v: object, **options: Unpack[_Options]) -> Any:
    'Attention of each pixel over its row and column: ca_map(softmax(ca_weight(q, k)), v), with no scale factor. The energies are never rounded to a half.'
def criss_cross_attention_bp(q: object, k: object, v: object, dout: object, **options: Unpack[_Options]) -> Any:
    'The gradients of criss_cross_attention.'
def crop_and_resize(images: object, boxes: object, box_indices: object, size_: object = None, *, size: _Ints | None = None, method: Literal["bilinear", "nearest"] = 'bilinear', fill: float = 0.0, **options: Unpack[_Options]) -> Any:
    'Resamples each box of the NHWC image that `box_indices` names, to [boxes, rows, columns, channels]. A box is (y1, x1, y2, x2), where 0 and 1 are the centres of the outermost pixels. Integers give float32.'
def cross(a: object, b: object, **options: Unpack[_Options]) -> Any:
    'The cross product of the vectors on the last axis. The other axes broadcast.'
def ctc_align(x: object, labels: object, label_lengths: object, input_lengths: object, *, time_major: bool = True, blank: int = 0, apply_softmax: bool = True, **options: Unpack[_Options]) -> Any:
    'The likeliest class for each frame among the paths that spell the labels. path is padded with -1, and is all -1 for an item that has no path.'
def ctc_beam_decode(x: object, input_lengths: object, *, time_major: bool = True, blank: int = 0, apply_softmax: bool = True, beam_width: int = 25, nbest: int = 1, **options: Unpack[_Options]) -> Any:
    'The likeliest label sequences, best first, by prefix beam search. tokens is padded with -1.'
ctc_beam = ctc_beam_decode
def ctc_greedy_decode(x: object, input_lengths: object, *, time_major: bool = True, blank: int = 0, apply_softmax: bool = True, merge_repeated: bool = True, **options: Unpack[_Options]) -> Any:
    "Each frame's best class, with repeats merged and blanks dropped. tokens is padded with -1."
def ctc_loss(x: object, labels: object, label_lengths: object, input_lengths: object, *, time_major: bool = True, deterministic: bool = True, blank: int = 0, apply_softmax: bool = True, zero_infinity: bool = False, grad_wrt: Literal["input", "logits", "probs"] = 'input', with_grad: bool = True, **options: Unpack[_Options]) -> Any:
    'The connectionist temporal classification loss of each item, -log P(labels | x), and its gradient. labels is padded to [batch, L] or concatenated in a vector.'
def ctc_loss_bp(x: object, labels: object, label_lengths: object, input_lengths: object, dloss: object, *, time_major: bool = True, deterministic: bool = True, blank: int = 0, apply_softmax: bool = True, zero_infinity: bool = False, grad_wrt: Literal["input", "logits", "probs"] = 'input', **options: Unpack[_Options]) -> Any:
    "The gradient of ctc_loss by x, with each item's scaled by its dloss."
def ctc_loss_grad(x: object, labels: object, label_lengths: object, input_lengths: object, *, time_major: bool = True, deterministic: bool = True, blank: int = 0, apply_softmax: bool = True, zero_infinity: bool = False, grad_wrt: Literal["input", "logits", "probs"] = 'input', **options: Unpack[_Options]) -> Any:
    'The grad of ctc_loss, without the losses.'
def cube(x: object, **options: Unpack[_Options]) -> Any:
    'x to the third power.'
def cube_bp(x: object, dy: object, **options: Unpack[_Options]) -> Any:
    'The gradient of cube by x.'
def cumprod(x: object, axes_: object = None, *, exclusive: bool = False, reverse: bool = False, axes: _Ints | None = None, keep_dtype: bool = False, **options: Unpack[_Options]) -> Any:
    'Running products. Over several axes, they run in c order.'
def cumprod_bp(x: object, axes_: object = None, dy: object = None, *, exclusive: bool = False, reverse: bool = False, axes: _Ints | None = None, keep_dtype: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of cumprod by x.'
def cumsum(x: object, axes_: object = None, *, exclusive: bool = False, reverse: bool = False, axes: _Ints | None = None, keep_dtype: bool = False, **options: Unpack[_Options]) -> Any:
    'Running sums. Over several axes, they run in c order.'
def cumsum_bp(x: object, axes_: object = None, dy: object = None, *, exclusive: bool = False, reverse: bool = False, axes: _Ints | None = None, keep_dtype: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of cumsum by x.'
def cyclic_rshift_bits(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'x rotated right by y bits.'
def cyclic_shift_bits(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'x rotated left by y bits.'
def decode_minifloat(x: object, *, format: Literal["float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "float8e8m0", "float4e2m1"], **options: Unpack[_Options]) -> Any:
    'The float32 for the bits of each float of 8 bits or fewer. Higher bits are ignored.'
def deconv1d(x: object, w: object, bias: object = None, *, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCW", "NWC"] = 'NCW', weight_layout: Literal["WOI", "IOW", "IWO"] = 'WOI', groups: int = 1, output_padding: _Ints = 0, size: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'Transposed convolution, plus a bias. Padding is cut from the result, whose extents in the padding modes "same" and "same_lower" are the input\'s times the strides.'
def deconv2d(x: object, w: object, bias: object = None, *, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCHW", "NHWC"] = 'NCHW', weight_layout: Literal["HWOI", "IOHW", "IHWO"] = 'HWOI', groups: int = 1, output_padding: _Ints = 0, size: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'Transposed convolution, plus a bias. Padding is cut from the result, whose extents in the padding modes "same" and "same_lower" are the input\'s times the strides.'
def deconv2d_bp(x: object, w: object, bias: object = None, dy: object = None, *, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCHW", "NHWC"] = 'NCHW', weight_layout: Literal["HWOI", "IOHW", "IHWO"] = 'HWOI', groups: int = 1, output_padding: _Ints = 0, size: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'The gradient of deconv2d by x, w, bias.'
def deconv2d_tf(shape: object, w: object, x: object, *, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCHW", "NHWC"] = 'NCHW', weight_layout: Literal["HWIO", "OIHW", "OHWI"] = 'HWIO', **options: Unpack[_Options]) -> Any:
    "Transposed convolution in TensorFlow's form: the gradient of a `conv2d`'s input of this shape, where x is the gradient of its result."
conv2d_input_bp = deconv2d_tf
def deconv3d(x: object, w: object, bias: object = None, *, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCDHW", "NDHWC"] = 'NCDHW', weight_layout: Literal["DHWOI", "IODHW", "IDHWO"] = 'DHWOI', groups: int = 1, output_padding: _Ints = 0, size: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'Transposed convolution, plus a bias. Padding is cut from the result, whose extents in the padding modes "same" and "same_lower" are the input\'s times the strides.'
def deconv3d_bp(x: object, w: object, bias: object = None, dy: object = None, *, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCDHW", "NDHWC"] = 'NCDHW', weight_layout: Literal["DHWOI", "IODHW", "IDHWO"] = 'DHWOI', groups: int = 1, output_padding: _Ints = 0, size: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'The gradient of deconv3d by x, w, bias.'
def deform_conv(x: object, w: object, offsets: object, bias: object = None, mask: object = None, *, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, groups: int = 1, offset_groups: int = 1, **options: Unpack[_Options]) -> Any:
    'Convolution of channels-first x with OI… weights, where each tap is moved by an offset, interpolated linearly and scaled by a mask. The channels of offsets run over offset groups, taps, then spatial axes.'
def depth_to_space(x: object, *, block_size: int, layout: Literal["NCHW", "NHWC"] = 'NCHW', mode: Literal["dcr", "crd"] = 'dcr', **options: Unpack[_Options]) -> Any:
    "Spreads an image's channels over square blocks of positions."
def depthwise_conv2d(x: object, w: object, bias: object = None, *, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCHW", "NHWC"] = 'NCHW', weight_layout: Literal["HWIM", "MIHW", "MHWI"] = 'HWIM', **options: Unpack[_Options]) -> Any:
    'Cross-correlates each channel with M filters of its own, and adds a bias. Filter m of channel i gives channel i * M + m.'
def depthwise_conv2d_bp(x: object, w: object, bias: object = None, dy: object = None, *, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCHW", "NHWC"] = 'NCHW', weight_layout: Literal["HWIM", "MIHW", "MHWI"] = 'HWIM', **options: Unpack[_Options]) -> Any:
    'The gradient of depthwise_conv2d by x, w, bias.'
def dequantize_gguf(x: object, *, format: Literal["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "mxfp4"], **options: Unpack[_Options]) -> Any:
    "The float32 vector that a vector of bytes holds in one of GGUF's block formats."
def dequantize_linear(x: object, scale: object, zero_point: object = None, *, axis: int = 1, block_size: int | None = None, dtype: object = None, **options: Unpack[_Options]) -> Any:
    '(x - zero_point) * scale.'
def dft(x: object, length_: object = None, axis_: object = None, *, length: int | None = None, axis: int = -2, inverse: bool = False, onesided: bool = False, **options: Unpack[_Options]) -> Any:
    'The discrete Fourier transform. The last axis holds real and imaginary parts, or real numbers if its extent is 1.'
def diag(x: object, **options: Unpack[_Options]) -> Any:
    'Zeros with the shape of x twice over, and y[i..., i...] = x[i...]. A vector gives a diagonal matrix.'
MatrixDiag = diag
def diag_part(x: object, **options: Unpack[_Options]) -> Any:
    'The inverse of diag: y[i...] = x[i..., i...].'
DiagPart = diag_part
def digamma(x: object, **options: Unpack[_Options]) -> Any:
    'The derivative of lgamma. It is NaN at negative integers.'
def dilation2d(x: object, weights: object, *, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', **options: Unpack[_Options]) -> Any:
    'Greyscale dilation of NHWC images: the largest sum of a pixel and its weight in each window. The weights are [height, width, channels], and padding is ignored.'
def divide(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'x / y. Integers round towards zero, and dividing one by zero is an error.'
div = divide
Div = divide
realdiv = divide
RealDiv = divide
def divide_bp(x: object, y: object, dz: object, **options: Unpack[_Options]) -> Any:
    'The gradient of divide by x, y.'
realdiv_bp = divide_bp
def divide_no_nan(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'x / y, or 0 where y is 0.'
def dot_product_attention(q: object, k: object, v: object, mask: object = None, *, scaled: bool = True, with_weights: bool = False, **options: Unpack[_Options]) -> Any:
    'Attention over arrays of [batch, features, time] or [batch, heads, features, time]. mask is [batch, keys], and 0 hides a key.'
def dot_product_attention_bp(q: object, k: object, v: object, dy: object, mask: object = None, *, scaled: bool = True, with_weights: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of dot_product_attention by q, k, v.'
def draw_bounding_boxes(images: object, boxes: object, colors: object = None, **options: Unpack[_Options]) -> Any:
    'Draws the outlines of [batch, count, 4] boxes on NHWC images of 1 to 4 channels. A box is (top, left, bottom, right) from 0 to 1, and an inverted one is not drawn. Boxes take the rows of `colors` in turn, or else ten standard colours. A channel that a colour lacks is 1.'
def dropout(x: object, noise_shape_: object = None, seed_: object = None, *, noise_shape: _Ints | None = None, seed: int | None = None, keep_probability: float, training: bool = True, **options: Unpack[_Options]) -> Any:
    'Sets elements to 0 at random, and divides the others by keep_probability.'
def dropout_attention(q: object, k: object, v: object, mask: object = None, seed_: object = None, *, scale: float | None = None, causal: bool = False, masked_rows: Literal["zeros", "nan"] = 'zeros', seed: int | None = None, keep_probability: float = 1.0, **options: Unpack[_Options]) -> Any:
    '`attention` that sets weights to 0 at random, after the softmax, and divides the others by keep_probability.'
def dropout_attention_bp(q: object, k: object, v: object, mask: object = None, seed_: object = None, dy: object = None, *, scale: float | None = None, causal: bool = False, masked_rows: Literal["zeros", "nan"] = 'zeros', seed: int | None = None, keep_probability: float = 1.0, **options: Unpack[_Options]) -> Any:
    'The gradient of dropout_attention by q, k, v.'
def dropout_bp(x: object, dy: object, noise_shape_: object = None, seed_: object = None, *, noise_shape: _Ints | None = None, seed: int | None = None, keep_probability: float, training: bool = True, **options: Unpack[_Options]) -> Any:
    'The gradient of dropout by x.'
def dynamic_bidirectional_rnn(x: object, wx_forward: object, wh_forward: object, bias_forward: object, wx_backward: object, wh_backward: object, bias_backward: object, h0_forward: object = None, h0_backward: object = None, lengths: object = None, *, time_major: bool = False, **options: Unpack[_Options]) -> Any:
    "dynamic_rnn in both directions. At each step h = tanh(x * wx + h * wh + b), where b is the sum of the bias's two halves. Padding gives zeros, and a sequence of length 0 has h0 as its last h."
def dynamic_partition(x: object, partition_ids: object, *, count: int, **options: Unpack[_Options]) -> Any:
    'Output p has the slices x[i] whose partition_ids[i] is p, in their order. An id out of range is an error.'
def dynamic_partition_bp(x: object, partition_ids: object, *dy: object, count: int, **options: Unpack[_Options]) -> Any:
    'The gradient of dynamic_partition by x, from that of each partition. As in ND4J, a copy of the ids follows it.'
def dynamic_quantize_linear(x: object, **options: Unpack[_Options]) -> Any:
    'x as uint8, with the scale and zero point that span its values and 0. If all are 0, the scale is 1.'
def dynamic_rnn(x: object, wx: object, wh: object, bias: object, h0: object = None, lengths: object = None, *, time_major: bool = False, **options: Unpack[_Options]) -> Any:
    "A simple recurrent layer. At each step h = tanh(x * wx + h * wh + b), where b is the sum of the bias's two halves. Padding gives zeros, and a sequence of length 0 has h0 as its last h."
def dynamic_stitch(indices: object, *more_indices_then_data: object, **options: Unpack[_Options]) -> Any:
    'Takes n arrays of indices and then n of data, and puts each slice data[m][i] at y[indices[m][i]]. Of several for one place the last wins, and a place with none has zeros.'
def eig(x: object, *, compute_vectors: bool = True, **options: Unpack[_Options]) -> Any:
    'The eigenvalues of square matrices from the largest modulus, and their unit eigenvectors as columns. Both have a last axis of (real, imaginary).'
def eigh(x: object, *, compute_vectors: bool = True, **options: Unpack[_Options]) -> Any:
    'The eigenvalues of symmetric matrices from the least, and their orthonormal eigenvectors as columns. The largest element of each vector is positive.'
def einsum(*x: object, equation: str, **options: Unpack[_Options]) -> Any:
    "Sums of products in Einstein's notation, as in NumPy."
def elu(x: object, *, alpha: float = 1.0, **options: Unpack[_Options]) -> Any:
    'x where it is positive, else alpha * (exp(x) - 1).'
def elu_bp(x: object, dy: object, *, alpha: float = 1.0, **options: Unpack[_Options]) -> Any:
    'The gradient of elu by x.'
def embedding_lookup(x: object, *parts_then_indices: object, partition_mode: Literal["mod", "div"] = 'mod', **options: Unpack[_Options]) -> Any:
    'The rows of a table at indices, as gather gives them. The table may come in several parts, before the indices.'
def encode_minifloat(x: object, *, format: Literal["float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "float8e8m0", "float4e2m1"], saturate: bool = True, rounding: Literal["up", "down", "nearest"] = 'up', **options: Unpack[_Options]) -> Any:
    'The bits of the nearest float of 8 bits or fewer, as uint8. A tie goes to the even side. In float4e2m1, NaN gives 0.'
def eq_scalar(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'Whether x == y, which have one element each.'
Equals = eq_scalar
def equals(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'Whether x == y.'
equal = equals
def erf(x: object, **options: Unpack[_Options]) -> Any:
    'The error function.'
def erfc(x: object, **options: Unpack[_Options]) -> Any:
    '1 - erf(x), accurate for large x.'
def evaluate_reduction_shape(shape: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, at_least_matrix: bool = False, **options: Unpack[_Options]) -> Any:
    'The shape that a reduction over some axes gives.'
def exact_matmul(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'The matrix product of whole numbers from -255 to 255, such as 8-bit integers less a zero point, as int32.'
def exp(x: object, **options: Unpack[_Options]) -> Any:
    'e to the power x.'
def expand(x: object, shape_: object = None, *, shape: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'Like broadcast_to, but the shape also broadcasts against that of x, as in ONNX.'
def expand_dims(x: object, axes_: object = None, *, axes: _Ints | None = None, axis: int | None = None, **options: Unpack[_Options]) -> Any:
    'A view with new axes of extent 1.'
def expectation(x: object, *, count: int = 0, **options: Unpack[_Options]) -> Any:
    'The float64 means of x and of its square in each channel of [N, C, ...]. With count, those of shards add up.'
expectation_forward = expectation
def expectation_bp(x: object, dex: object, dexs: object, *, count: int = 0, **options: Unpack[_Options]) -> Any:
    'The gradient of expectation: (dex + 2 * dexs * x) / count.'
expectation_backward = expectation_bp
def expectation_inplace_bp(dx: object, y: object, dex: object, dexs: object, ex: object, exs: object, gamma: object, beta: object, *, eps: float = 1e-05, count: int = 0, **options: Unpack[_Options]) -> Any:
    'Adds expectation_bp to dx, in place, from y in place of x. gamma must hold no 0.'
inp_expectation_backward = expectation_inplace_bp
def expm1(x: object, **options: Unpack[_Options]) -> Any:
    'exp(x) - 1, accurate near 0.'
def extents_list(list: object, *, axis: int = 0, **options: Unpack[_Options]) -> Any:
    'The extent of each item along an axis, as int64.'
def extract_image_patches(x: object, *, kernel: _Ints, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', **options: Unpack[_Options]) -> Any:
    'The patches of NHWC images, as [batch, rows, columns, kernel height * kernel width * channels]. Padding holds zeros.'
def eye(rows_: object = None, columns_: object = None, batch_shape_: object = None, *, rows: int | None = None, columns: int | None = None, batch_shape: _Ints | None = None, diagonal: int = 0, dtype: object = 'float32', **options: Unpack[_Options]) -> Any:
    'Matrices with ones on a diagonal and zeros elsewhere. As in ND4J, the first input may list all the extents.'
def fake_quant_with_min_max_vars(x: object, min_: object = None, max_: object = None, *, bits: int = 8, narrow_range: bool = False, min: float | None = None, max: float | None = None, **options: Unpack[_Options]) -> Any:
    'x, rounded to the nearest of 2^bits evenly spaced values from min to max. The range is first shifted so that 0 is one of them. The gradient ignores the rounding: it goes to x within the range, and else to the bound that x is past.'
fake_quant_with_min_max_args = fake_quant_with_min_max_vars
def fake_quant_with_min_max_vars_bp(x: object, min_: object = None, max_: object = None, dy: object = None, *, bits: int = 8, narrow_range: bool = False, min: float | None = None, max: float | None = None, **options: Unpack[_Options]) -> Any:
    'The gradient of fake_quant_with_min_max_vars by x, min, max.'
def fake_quant_with_min_max_vars_per_channel(x: object, min: object, max: object, *, bits: int = 8, narrow_range: bool = False, **options: Unpack[_Options]) -> Any:
    'x, rounded to the nearest of 2^bits evenly spaced values from min to max, which are vectors along its last axis. The range is first shifted so that 0 is one of them. The gradient ignores the rounding: it goes to x within the range, and else to the bound that x is past.'
fake_quant_with_min_max_args_per_channel = fake_quant_with_min_max_vars_per_channel
def fake_quant_with_min_max_vars_per_channel_bp(x: object, min: object, max: object, dy: object, *, bits: int = 8, narrow_range: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of fake_quant_with_min_max_vars_per_channel by x, min, max.'
def fill(shape_: object = None, value_: object = None, *, shape: _Ints | None = None, value: float | None = None, dtype: object = None, **options: Unpack[_Options]) -> Any:
    'An array with one value everywhere.'
def fill_as(x: object, value_: object = None, *, value: float = 0, **options: Unpack[_Options]) -> Any:
    'One value everywhere, in the dtype and shape of x.'
filllike = fill_as
fill_like = fill_as
def flatten(*x: object, order: Literal["c", "f"] = 'c', **options: Unpack[_Options]) -> Any:
    'The elements of all the arrays, one after another, in a vector.'
def flatten_2d(x: object, *, axis: int = 1, **options: Unpack[_Options]) -> Any:
    'A matrix whose rows are the axes before axis, and whose columns are the rest.'
def floor(x: object, **options: Unpack[_Options]) -> Any:
    'Rounds down.'
Floor = floor
def floordiv(x: object, y: object, **options: Unpack[_Options]) -> Any:
    "The exact x / y, rounded down, as Python's `//`. ND4J truncates negative integer quotients, and rounds a float quotient first."
def floordiv_bp(x: object, y: object, dz: object, **options: Unpack[_Options]) -> Any:
    'The gradient of floordiv by x, y.'
def floormod(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'The remainder of floordiv, which has the sign of y.'
mod = floormod
def floormod_bp(x: object, y: object, dz: object, **options: Unpack[_Options]) -> Any:
    'The gradient of floormod by x, y.'
mod_bp = floormod_bp
def fmod(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'The remainder of a division that rounds towards zero, which has the sign of x.'
def formula(*x: object, text: str, **options: Unpack[_Options]) -> Any:
    'A formula for each element of inputs that broadcast. The inputs are v0, v1 and so on, and the last must be of floats. Each statement names the next value, and the last is the result.'
def fused_attention(q: object, keys: object, v: object, mask: object = None, bias: object = None, k: object = None, flat: object = None, seed_: object = None, *, scale: float = 1.0, guarded: bool = False, repeats: int = 1, seed: int | None = None, keep_probability: float = 1.0, **options: Unpack[_Options]) -> Any:
    "`attention` as a graph's transforms write it: matmul(softmax(scale * matmul(q, keys) + mask + bias), v), for any shapes that those ops take. If k is given, flat is a reshape of it, and keys a reshape of flat with its last two axes swapped."
def fused_batch_norm(x: object, scale: object, offset: object, mean: object = None, variance: object = None, *, layout: Literal["NHWC", "NCHW"] = 'NHWC', training: bool | None = None, epsilon: float = 0.001, **options: Unpack[_Options]) -> Any:
    "Batch normalisation of images. In training it uses the batch's statistics, and returns its mean and unbiased variance. Otherwise it uses and returns those given, where ND4J returns zeros."
def gather(x: object, indices_: object = None, axis_: object = None, *, axis: int = 0, indices: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'The slices of x at indices along an axis, which the axes of indices replace. Negative indices count from the end, and one out of range is an error.'
def gather_elements(x: object, indices: object, *, axis: int = 0, **options: Unpack[_Options]) -> Any:
    'Each element of the result is that of x at the same place, but at its index on one axis. Negative indices count from the end, and one out of range is an error.'
def gather_list(list: object, indices_: object = None, *, indices: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'Some of the items, stacked.'
pick_list = gather_list
TensorArrayGatherV3 = gather_list
tensorarraygatherv3 = gather_list
def gather_nd(x: object, indices: object, *, batch_dims: int = 0, **options: Unpack[_Options]) -> Any:
    'The slices of x at the index tuples that lie along the last axis of indices. Negative indices count from the end, and one out of range is an error.'
def gelu(x: object, *, approximate: Literal["none", "tanh"] = 'none', **options: Unpack[_Options]) -> Any:
    'x times the standard normal distribution function of x.'
def get_seed(**options: Unpack[_Options]) -> Any:
    'The seed that the random stream last started from.'
def global_norm(*x: object, **options: Unpack[_Options]) -> Any:
    "The 2-norm of all the arrays' elements together. Their dtypes may differ; it is float32 unless one is float64."
def greater(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'Whether x > y.'
def greater_equal(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'Whether x >= y.'
def grid_sample(x: object, grid: object, *, mode: Literal["linear", "nearest", "cubic"] = 'linear', padding_mode: Literal["zeros", "border", "reflection"] = 'zeros', align_corners: bool = False, **options: Unpack[_Options]) -> Any:
    'Interpolates channels-first images at the points of a grid [batch, spatial..., coordinates]. Coordinates run from -1 to 1, and the last spatial axis comes first.'
def grouped_matmul(x: object, weights: object, groups: object, bias: object = None, **options: Unpack[_Options]) -> Any:
    'y[i, j] = x[i] @ weights[g] + bias[g], where g is groups[i, j].'
def gru(x: object, h0: object, wx: object, wh: object, bias: object, *, linear_before_reset: bool = False, **options: Unpack[_Options]) -> Any:
    "gru_layer over x of shape [time, batch, features], with ND4J's order of inputs. By default it follows the equations that ND4J documents, as gru_cell does. ND4J's code computes linear_before_reset instead, so calls in ND4J's form and SameDiff files set that."
def gru_bp(x: object, h0: object, wx: object, wh: object, bias: object, dy: object, *, linear_before_reset: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of gru by x, h0, wx, wh, bias.'
def gru_cell(x: object, h_prev: object, w_ru: object, w_c: object, bias_ru: object, bias_c: object, **options: Unpack[_Options]) -> Any:
    "One step of a GRU. [r, u] = sigmoid([x, h_prev] * w_ru + bias_ru), c = tanh([x, r * h_prev] * w_c + bias_c), and h = (1 - u) * c + u * h_prev. Its _bp op takes what reaches each output from outside the cell, where ND4J's expects dr, du and dc to include what h passes back."
gruCell = gru_cell
def gru_cell_bp(x: object, h_prev: object, w_ru: object, w_c: object, bias_ru: object, bias_c: object, dr: object, du: object, dc: object, dh: object, **options: Unpack[_Options]) -> Any:
    'The gradient of gru_cell by x, h_prev, w_ru, w_c, bias_ru, bias_c.'
gruCell_bp = gru_cell_bp
def gru_layer(x: object, wx: object, wr: object, bias: object = None, lengths: object = None, h0: object = None, recurrent_bias: object = None, *, layout: Literal["tbf", "btf", "bft"] = 'tbf', direction: Literal["forward", "backward", "sum", "concat", "stack"] = 'forward', padded_at: Literal["end", "start"] = 'end', gate_clip: float = 0.0, return_sequence: bool = True, return_last_h: bool = False, gate_activation: Literal["tanh", "relu", "sigmoid", "affine", "leaky_relu", "thresholded_relu", "scaled_tanh", "hard_sigmoid", "elu", "softsign", "softplus"] = 'sigmoid', gate_alpha: float | None = None, gate_beta: float | None = None, cell_activation: Literal["tanh", "relu", "sigmoid", "affine", "leaky_relu", "thresholded_relu", "scaled_tanh", "hard_sigmoid", "elu", "softsign", "softplus"] = 'tanh', cell_alpha: float | None = None, cell_beta: float | None = None, linear_before_reset: bool = False, **options: Unpack[_Options]) -> Any:
    "A GRU layer. The weights' columns are the reset gate r, the update gate u and the candidate c, and h = (1 - u) * c + u * h at each step. recurrent_bias is added to h * wr. The returned outputs come in the order sequence, last h, last c. With two directions, every input but x and lengths, and each last state, has a leading axis of 2. Padding gives zeros, and a sequence of length 0 has last states of zeros."
def gru_layer_bp(x: object, wx: object, wr: object, bias: object = None, lengths: object = None, h0: object = None, recurrent_bias: object = None, d_sequence: object = None, d_last_h: object = None, *, layout: Literal["tbf", "btf", "bft"] = 'tbf', direction: Literal["forward", "backward", "sum", "concat", "stack"] = 'forward', padded_at: Literal["end", "start"] = 'end', gate_clip: float = 0.0, return_sequence: bool = True, return_last_h: bool = False, gate_activation: Literal["tanh", "relu", "sigmoid", "affine", "leaky_relu", "thresholded_relu", "scaled_tanh", "hard_sigmoid", "elu", "softsign", "softplus"] = 'sigmoid', gate_alpha: float | None = None, gate_beta: float | None = None, cell_activation: Literal["tanh", "relu", "sigmoid", "affine", "leaky_relu", "thresholded_relu", "scaled_tanh", "hard_sigmoid", "elu", "softsign", "softplus"] = 'tanh', cell_alpha: float | None = None, cell_beta: float | None = None, linear_before_reset: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradients of gru_layer, one for each of its inputs that is given; that of lengths is zeros. An output whose gradient is left out adds nothing.'
def gt_scalar(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'Whether x > y, which have one element each.'
def gte_scalar(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'Whether x >= y, which have one element each.'
GreaterOrEquals = gte_scalar
greaterOrEquals = gte_scalar
def hamming_window(size_: object = None, *, dtype: object = 'float32', size: int | None = None, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Unpack[_Options]) -> Any:
    'alpha - beta cos(t), as t goes from 0 to 2 pi.'
def hann_window(size_: object = None, *, dtype: object = 'float32', size: int | None = None, periodic: bool = True, **options: Unpack[_Options]) -> Any:
    '0.5 - 0.5 cos(t), as t goes from 0 to 2 pi.'
def hardsigmoid(x: object, *, alpha: float = 0.2, beta: float = 0.5, **options: Unpack[_Options]) -> Any:
    'alpha * x + beta, clamped between 0 and 1.'
def hardsigmoid_bp(x: object, dy: object, *, alpha: float = 0.2, beta: float = 0.5, **options: Unpack[_Options]) -> Any:
    'The gradient of hardsigmoid by x.'
def hardswish(x: object, **options: Unpack[_Options]) -> Any:
    'x * clamp(x / 6 + 0.5, 0, 1).'
def hardtanh(x: object, **options: Unpack[_Options]) -> Any:
    'x, clamped between -1 and 1.'
def hardtanh_bp(x: object, dy: object, **options: Unpack[_Options]) -> Any:
    'The gradient of hardtanh by x.'
def hinge_loss(logits: object, weights: object, labels: object, *, reduction: Literal["none", "sum", "mean_by_weight", "mean_by_nonzero_weight"] = 'mean_by_nonzero_weight', **options: Unpack[_Options]) -> Any:
    'max(0, 1 - (2 * labels - 1) * logits), weighted and reduced.'
def hinge_loss_grad(logits: object, weights: object, labels: object, *, reduction: Literal["none", "sum", "mean_by_weight", "mean_by_nonzero_weight"] = 'mean_by_nonzero_weight', **options: Unpack[_Options]) -> Any:
    'The gradient of the sum of hinge_loss by logits, weights, labels.'
def histogram(x: object, *, bins: int = 100, **options: Unpack[_Options]) -> Any:
    'The counts in equal bins from the least value of x to the largest, which must be finite. If those are the same, all are in the first bin.'
def histogram_fixed_width(x: object, range: object, bins_: object = None, *, bins: int = 100, **options: Unpack[_Options]) -> Any:
    'The counts in equal bins between the two numbers of range. The outer bins also count the values past them, and NaN is not counted.'
def hsv_to_rgb(x: object, *, axis: int = -1, **options: Unpack[_Options]) -> Any:
    'The inverse of rgb_to_hsv. The hue is taken modulo 1.'
def huber_loss(predictions: object, weights: object, labels: object, *, delta: float = 1.0, reduction: Literal["none", "sum", "mean_by_weight", "mean_by_nonzero_weight"] = 'mean_by_nonzero_weight', **options: Unpack[_Options]) -> Any:
    'Half the squared error, continued in a straight line past delta, weighted and reduced.'
def huber_loss_grad(predictions: object, weights: object, labels: object, *, delta: float = 1.0, reduction: Literal["none", "sum", "mean_by_weight", "mean_by_nonzero_weight"] = 'mean_by_nonzero_weight', **options: Unpack[_Options]) -> Any:
    'The gradient of the sum of huber_loss by predictions, weights, labels.'
def identity(x: object, **options: Unpack[_Options]) -> Any:
    'A copy of x.'
linear = identity
def identity_bp(x: object, dy: object, **options: Unpack[_Options]) -> Any:
    'The gradient of identity by x.'
LinearGrad = identity_bp
def identity_n(x: object, **options: Unpack[_Options]) -> Any:
    'A copy of each array.'
def igamma(a: object, x: object, **options: Unpack[_Options]) -> Any:
    'The regularised lower incomplete gamma function P(a, x). Only x has a gradient.'
def igammac(a: object, x: object, **options: Unpack[_Options]) -> Any:
    '1 - igamma(a, x), accurate where it is small. Only x has a gradient.'
def im2col(x: object, *, kernel: _Ints, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', pad_value: float = 0.0, **options: Unpack[_Options]) -> Any:
    'The patches of NCHW images, as [batch, channels, kernel height, kernel width, rows, columns].'
def im2col_bp(x: object, dy: object, *, kernel: _Ints, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', pad_value: float = 0.0, **options: Unpack[_Options]) -> Any:
    'The gradient of im2col by x.'
def image_resize(image: object, size_: object = None, *, size: _Ints | None = None, method: Literal["bilinear", "nearest", "bicubic", "area", "gaussian", "lanczos3", "lanczos5", "mitchell"] = 'bilinear', preserve_aspect_ratio: bool = False, antialias: bool = False, coordinates: Literal["asymmetric", "half_pixel", "tf_half_pixel_for_nn"] | None = None, rounding: Literal["floor", "round_prefer_floor", "round_prefer_ceil", "ceil"] = 'floor', exclude_outside: bool = True, cubic_coefficient: float = -0.5, **options: Unpack[_Options]) -> Any:
    'Resizes NHWC or HWC images, keeping their outer edges where they are, as TensorFlow 2 does. Without `antialias`, "bicubic" rounds positions to 1/1024 of a pixel. Integers give float32, except with "nearest".'
def in_top_k(scores: object, targets: object, k_: object = None, *, k: int = 1, **options: Unpack[_Options]) -> Any:
    'Whether top_k of each row of scores would list its target. One whose score is NaN is not listed.'
def invert_permutation(x: object, **options: Unpack[_Options]) -> Any:
    'The vector y with y[x[i]] = i. x must hold each of its own indices once.'
InvertPermutation = invert_permutation
def is_max(x: object, *, axes: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    '1 at the first largest value along some axes, and 0 elsewhere, in the dtype of x.'
ismax = is_max
IsMax = is_max
def is_non_decreasing(x: object, **options: Unpack[_Options]) -> Any:
    'Whether each element of x, in c order, is at most the next. NaN is not.'
def is_numeric_tensor(x: object, **options: Unpack[_Options]) -> Any:
    'Whether x holds numbers, and not bools.'
def is_strictly_increasing(x: object, **options: Unpack[_Options]) -> Any:
    'Whether each element of x, in c order, is less than the next. NaN is not.'
def isfinite(x: object, **options: Unpack[_Options]) -> Any:
    'Whether x is neither infinite nor NaN.'
def isinf(x: object, **options: Unpack[_Options]) -> Any:
    'Whether x is infinite.'
def isnan(x: object, **options: Unpack[_Options]) -> Any:
    'Whether x is NaN.'
def l2_loss(x: object, **options: Unpack[_Options]) -> Any:
    'Half the sum of squares.'
def layer_norm(x: object, gain: object, bias: object = None, *, axes: _Ints = [-1], channels_first: bool | None = None, epsilon: float = 1e-05, **options: Unpack[_Options]) -> Any:
    'Normalises x to mean 0 and variance 1 over some axes, then multiplies by gain and adds bias.'
def layer_norm_bp(x: object, gain: object, bias: object = None, dy: object = None, *, axes: _Ints = [-1], channels_first: bool | None = None, epsilon: float = 1e-05, **options: Unpack[_Options]) -> Any:
    'The gradient of layer_norm by x, gain, bias.'
def less(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'Whether x < y.'
def less_equal(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'Whether x <= y.'
def lgamma(x: object, **options: Unpack[_Options]) -> Any:
    'The logarithm of the absolute value of the gamma function.'
def lin_space(start_: object = None, stop_: object = None, count_: object = None, *, start: float | None = None, stop: float | None = None, count: int | None = None, dtype: object = None, **options: Unpack[_Options]) -> Any:
    'count evenly spaced numbers from start up to and including stop.'
def linear_attention(q: object, k: object, v: object, state: object = None, decay: object = None, beta: object = None, *, scale: float | None = None, all_states: bool = False, **options: Unpack[_Options]) -> Any:
    'Attention through a recurrent state, on inputs of shape [batch, steps, heads, width]. Each step scales the state S by exp(decay), adds the outer product of k and beta * (v - k S), or of k and v if there is no beta, and gives scale * q S. There is a state for each head of v; neighbouring heads share where there are fewer.'
def listdiff(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'The elements of the vector x that equal none of the vector y, in their order, and where each was.'
def log(x: object, **options: Unpack[_Options]) -> Any:
    'The natural logarithm.'
def log1p(x: object, **options: Unpack[_Options]) -> Any:
    'log(1 + x), accurate near 0.'
Log1p = log1p
def log_loss(predictions: object, weights: object, labels: object, *, epsilon: float = 1e-07, reduction: Literal["none", "sum", "mean_by_weight", "mean_by_nonzero_weight"] = 'mean_by_nonzero_weight', **options: Unpack[_Options]) -> Any:
    'The binary cross-entropy of probabilities, weighted and reduced.'
def log_loss_grad(predictions: object, weights: object, labels: object, *, epsilon: float = 1e-07, reduction: Literal["none", "sum", "mean_by_weight", "mean_by_nonzero_weight"] = 'mean_by_nonzero_weight', **options: Unpack[_Options]) -> Any:
    'The gradient of the sum of log_loss by predictions, weights, labels.'
def log_matrix_determinant(x: object, **options: Unpack[_Options]) -> Any:
    "The logarithm of the absolute value of each matrix's determinant."
def log_poisson_loss(log_predictions: object, weights: object, labels: object, *, full: bool = False, reduction: Literal["none", "sum", "mean_by_weight", "mean_by_nonzero_weight"] = 'mean_by_nonzero_weight', **options: Unpack[_Options]) -> Any:
    'exp(log_predictions) - labels * log_predictions, weighted and reduced.'
def log_poisson_loss_grad(log_predictions: object, weights: object, labels: object, *, full: bool = False, reduction: Literal["none", "sum", "mean_by_weight", "mean_by_nonzero_weight"] = 'mean_by_nonzero_weight', **options: Unpack[_Options]) -> Any:
    'The gradient of the sum of log_poisson_loss by log_predictions, weights, labels.'
def log_sigmoid(x: object, **options: Unpack[_Options]) -> Any:
    'log(sigmoid(x)), accurate for large negative x.'
def log_softmax(x: object, *, axis: int = -1, **options: Unpack[_Options]) -> Any:
    'log(softmax(x)), without underflow.'
def log_softmax_bp(x: object, dy: object, *, axis: int = -1, **options: Unpack[_Options]) -> Any:
    'The gradient of log_softmax by x.'
def logcumsumexp(x: object, axes_: object = None, *, exclusive: bool = False, reverse: bool = False, axes: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'log(cumsum(exp(x))) without overflow. Over several axes, they run in c order.'
def logdet(x: object, **options: Unpack[_Options]) -> Any:
    'The logarithm of the determinant of symmetric positive definite matrices.'
def lrelu(x: object, *, alpha: float = 0.01, **options: Unpack[_Options]) -> Any:
    'Leaky ReLU: x where it is positive, else alpha * x.'
leaky_relu = lrelu
def lrelu_bp(x: object, dy: object, *, alpha: float = 0.01, **options: Unpack[_Options]) -> Any:
    'The gradient of lrelu by x.'
def lrn(x: object, *, depth: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5, axis: int = -1, depth_after: int | None = None, **options: Unpack[_Options]) -> Any:
    'Local response normalisation: x / (bias + alpha * the sum of squares of nearby channels) ^ beta.'
local_response_normalization = lrn
def lrn_bp(x: object, dy: object, *, depth: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5, axis: int = -1, depth_after: int | None = None, **options: Unpack[_Options]) -> Any:
    'The gradient of lrn by x.'
def lstm(x: object, h0: object, c0: object, wx: object, wh: object, peephole: object, projection: object, bias: object, *, use_peephole: bool = False, forget_bias: float = 0.0, cell_clip: float = 0.0, use_projection: bool = False, projection_clip: float = 0.0, **options: Unpack[_Options]) -> Any:
    'An LSTM over x of shape [time, batch, features], which gives h and c at every step. x * wx + h * wh + bias holds the arguments of i, f, g and o, in that order. Then c = f * c + i * g, and h = o * tanh(c), times `projection` if that is used.'
def lstm_block(max_steps: object, x: object, c0: object, h0: object, w: object, w_ci: object, w_cf: object, w_co: object, bias: object, *, use_peephole: bool = False, forget_bias: float = 0.0, cell_clip: float = 0.0, layout: Literal["tbf", "btf", "bft"] = 'tbf', **options: Unpack[_Options]) -> Any:
    'lstm_block_cell at every step of a sequence. As in ND4J, `max_steps` is not read.'
lstmBlock = lstm_block
def lstm_block_cell(x: object, c_prev: object, h_prev: object, w: object, w_ci: object, w_cf: object, w_co: object, bias: object, *, use_peephole: bool = False, forget_bias: float = 0.0, cell_clip: float = 0.0, **options: Unpack[_Options]) -> Any:
    "One step of an LSTM, as TensorFlow's LSTMBlockCell. [x, h_prev] * w + bias holds the arguments of i, g, f and o, in that order. c = f * c_prev + i * g, and h = o * tanh(c)."
lstmBlockCell = lstm_block_cell
def lstm_cell(x: object, h_prev: object, c_prev: object, wx: object, wh: object, peephole: object, projection: object, bias: object, *, use_peephole: bool = False, forget_bias: float = 0.0, cell_clip: float = 0.0, use_projection: bool = False, projection_clip: float = 0.0, **options: Unpack[_Options]) -> Any:
    'One step of an LSTM. x * wx + h * wh + bias holds the arguments of i, f, g and o, in that order. Then c = f * c + i * g, and h = o * tanh(c), times `projection` if that is used.'
lstmCell = lstm_cell
def lstm_layer(x: object, wx: object, wr: object, bias: object = None, lengths: object = None, h0: object = None, c0: object = None, peephole: object = None, *, layout: Literal["tbf", "btf", "bft"] = 'tbf', direction: Literal["forward", "backward", "sum", "concat", "stack"] = 'forward', padded_at: Literal["end", "start"] = 'end', gate_clip: float = 0.0, return_sequence: bool = True, return_last_h: bool = False, gate_activation: Literal["tanh", "relu", "sigmoid", "affine", "leaky_relu", "thresholded_relu", "scaled_tanh", "hard_sigmoid", "elu", "softsign", "softplus"] = 'sigmoid', gate_alpha: float | None = None, gate_beta: float | None = None, cell_activation: Literal["tanh", "relu", "sigmoid", "affine", "leaky_relu", "thresholded_relu", "scaled_tanh", "hard_sigmoid", "elu", "softsign", "softplus"] = 'tanh', cell_alpha: float | None = None, cell_beta: float | None = None, output_activation: Literal["tanh", "relu", "sigmoid", "affine", "leaky_relu", "thresholded_relu", "scaled_tanh", "hard_sigmoid", "elu", "softsign", "softplus"] = 'tanh', output_alpha: float | None = None, output_beta: float | None = None, cell_clip: float = 0.0, couple_gates: bool = False, return_last_c: bool = False, **options: Unpack[_Options]) -> Any:
    "An LSTM layer. The weights' columns are the gates i, f, g and o, and the peephole's are i, f and o. At each step, c = f * c + i * g and h = o * output_activation(c). The returned outputs come in the order sequence, last h, last c. With two directions, every input but x and lengths, and each last state, has a leading axis of 2. Padding gives zeros, and a sequence of length 0 has last states of zeros."
lstmLayer = lstm_layer
def lstm_layer_bp(x: object, wx: object, wr: object, bias: object = None, lengths: object = None, h0: object = None, c0: object = None, peephole: object = None, d_sequence: object = None, d_last_h: object = None, d_last_c: object = None, *, layout: Literal["tbf", "btf", "bft"] = 'tbf', direction: Literal["forward", "backward", "sum", "concat", "stack"] = 'forward', padded_at: Literal["end", "start"] = 'end', gate_clip: float = 0.0, return_sequence: bool = True, return_last_h: bool = False, gate_activation: Literal["tanh", "relu", "sigmoid", "affine", "leaky_relu", "thresholded_relu", "scaled_tanh", "hard_sigmoid", "elu", "softsign", "softplus"] = 'sigmoid', gate_alpha: float | None = None, gate_beta: float | None = None, cell_activation: Literal["tanh", "relu", "sigmoid", "affine", "leaky_relu", "thresholded_relu", "scaled_tanh", "hard_sigmoid", "elu", "softsign", "softplus"] = 'tanh', cell_alpha: float | None = None, cell_beta: float | None = None, output_activation: Literal["tanh", "relu", "sigmoid", "affine", "leaky_relu", "thresholded_relu", "scaled_tanh", "hard_sigmoid", "elu", "softsign", "softplus"] = 'tanh', output_alpha: float | None = None, output_beta: float | None = None, cell_clip: float = 0.0, couple_gates: bool = False, return_last_c: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradients of lstm_layer, one for each of its inputs that is given; that of lengths is zeros. An output whose gradient is left out adds nothing.'
lstmLayer_bp = lstm_layer_bp
def lstm_layer_cell(x: object, wx: object, wr: object, bias: object = None, h_prev: object = None, c_prev: object = None, peephole: object = None, *, gate_activation: Literal["tanh", "relu", "sigmoid", "affine", "leaky_relu", "thresholded_relu", "scaled_tanh", "hard_sigmoid", "elu", "softsign", "softplus"] = 'sigmoid', gate_alpha: float | None = None, gate_beta: float | None = None, cell_activation: Literal["tanh", "relu", "sigmoid", "affine", "leaky_relu", "thresholded_relu", "scaled_tanh", "hard_sigmoid", "elu", "softsign", "softplus"] = 'tanh', cell_alpha: float | None = None, cell_beta: float | None = None, output_activation: Literal["tanh", "relu", "sigmoid", "affine", "leaky_relu", "thresholded_relu", "scaled_tanh", "hard_sigmoid", "elu", "softsign", "softplus"] = 'tanh', output_alpha: float | None = None, output_beta: float | None = None, cell_clip: float = 0.0, **options: Unpack[_Options]) -> Any:
    'One step of lstm_layer, for a batch or for one vector.'
lstmLayerCell = lstm_layer_cell
def lstm_layer_cell_bp(x: object, wx: object, wr: object, bias: object = None, h_prev: object = None, c_prev: object = None, peephole: object = None, dh: object = None, *, gate_activation: Literal["tanh", "relu", "sigmoid", "affine", "leaky_relu", "thresholded_relu", "scaled_tanh", "hard_sigmoid", "elu", "softsign", "softplus"] = 'sigmoid', gate_alpha: float | None = None, gate_beta: float | None = None, cell_activation: Literal["tanh", "relu", "sigmoid", "affine", "leaky_relu", "thresholded_relu", "scaled_tanh", "hard_sigmoid", "elu", "softsign", "softplus"] = 'tanh', cell_alpha: float | None = None, cell_beta: float | None = None, output_activation: Literal["tanh", "relu", "sigmoid", "affine", "leaky_relu", "thresholded_relu", "scaled_tanh", "hard_sigmoid", "elu", "softsign", "softplus"] = 'tanh', output_alpha: float | None = None, output_beta: float | None = None, cell_clip: float = 0.0, **options: Unpack[_Options]) -> Any:
    'The gradient of lstm_layer_cell by x, wx, wr, bias, h_prev, c_prev, peephole.'
lstmLayerCellBp = lstm_layer_cell_bp
def lstsq(a: object, b: object, *, l2_regularizer: float = 0.0, full_rank: bool = False, **options: Unpack[_Options]) -> Any:
    'The y that minimises |a @ y - b|² + l2_regularizer * |y|², and of several the one of least norm. The shapes are as in solve, but a may have any shape and rank.'
solve_ls = lstsq
MatrixSolveLs = lstsq
def lt_scalar(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'Whether x < y, which have one element each.'
def lte_scalar(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'Whether x <= y, which have one element each.'
LessOrEquals = lte_scalar
lessorequals = lte_scalar
def lu(x: object, *, index_dtype: object = 'int32', **options: Unpack[_Options]) -> Any:
    "The LU factorisation of square matrices, with partial pivoting: x[permutation] = L U. `factors` holds U, and below the diagonal L, whose own diagonal is ones. A singular matrix has a 0 on U's diagonal."
def match_condition(x: object, y: object = None, *, condition: Literal["near", "not_near", "less", "greater", "less_equal", "greater_equal", "abs_less", "abs_greater", "infinite", "nan", "equal", "not_equal", "abs_greater_equal", "abs_less_equal", "finite", "not_finite"], value: float = 0.0, tolerance: float = 1e-05, **options: Unpack[_Options]) -> Any:
    'Whether each element of x meets a condition.'
def matmul(x: object, y: object, *, transpose_x: bool = False, transpose_y: bool = False, transpose_result: bool = False, alpha: float = 1.0, **options: Unpack[_Options]) -> Any:
    'The matrix product. As in NumPy, batch axes broadcast, and a vector is a row on the left or a column on the right. Integers wrap.'
mMul = matmul
mmul = matmul
gemm = matmul
gemv = matmul
dot = matmul
def matmul_bp(x: object, y: object, dy: object, *, transpose_x: bool = False, transpose_y: bool = False, transpose_result: bool = False, alpha: float = 1.0, **options: Unpack[_Options]) -> Any:
    'The gradient of matmul by x, y.'
def matmul_float8(x: object, y: object, scale: object, *, x_format: Literal["float8e4m3fn", "float8e5m2"] = 'float8e4m3fn', y_format: Literal["float8e4m3fn", "float8e5m2"] = 'float8e4m3fn', dtype: object = 'float32', **options: Unpack[_Options]) -> Any:
    "x times the matrix y, times `scale`, which has one element or one for each column. The factors are the bits of 8-bit floats, as encode_minifloat gives them. A GPU's tensor cores keep only about 14 bits of each partial sum."
def matmul_integer(x: object, y: object, x_zero_point: object = None, y_zero_point: object = None, **options: Unpack[_Options]) -> Any:
    'The matrix product of 8-bit integers less their zero points, as int32. Each zero point broadcasts to its operand. The sums are exact, and wrap.'
def matmul_nbits(x: object, codes: object, scales: object, zero_codes: object = None, zero_points: object = None, block_ids: object = None, *, bits: int = 4, may_round: bool = False, **options: Unpack[_Options]) -> Any:
    "x times a matrix of weights that stay packed, each of which is (code - zero point) * scale. `codes` is [columns, blocks, bytes], with a byte's first code in its lowest bits. The last block may be longer than x needs. `scales` is [columns, blocks]. So is `zero_points`; `zero_codes` instead packs each column's as the codes are. With neither, they are half the number of codes. `block_ids` names the block whose scale and zero point each row of weights takes, if that is not its own."
def matrix_band_part(x: object, lower_: object = None, upper_: object = None, *, lower: int | None = None, upper: int | None = None, **options: Unpack[_Options]) -> Any:
    'Each matrix with zeros outside a band around the main diagonal.'
band_part = matrix_band_part
def matrix_determinant(x: object, **options: Unpack[_Options]) -> Any:
    'The determinant of each matrix on the last two axes.'
def matrix_diag(x: object, **options: Unpack[_Options]) -> Any:
    'Square matrices with the last axis of x on their diagonals, and zeros elsewhere.'
def matrix_diag_part(x: object, **options: Unpack[_Options]) -> Any:
    'The diagonal of each matrix on the last two axes.'
def matrix_inverse(x: object, **options: Unpack[_Options]) -> Any:
    'The inverse of each matrix on the last two axes.'
def matrix_set_diag(x: object, diagonal: object, **options: Unpack[_Options]) -> Any:
    'Each matrix with its diagonal replaced.'
MatrixSetDiag = matrix_set_diag
def max_pool_with_argmax(x: object, *, kernel: _Ints, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCHW", "NHWC"] = 'NCHW', ceil_mode: bool = False, dtype: object = 'int64', **options: Unpack[_Options]) -> Any:
    'maxpool2d, and where the first maximum of each window is in its image, counted in c order over the pixels and the channels. A window that holds only padding gives -1.'
def maximum(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'The larger of x and y, or NaN if either is.'
def maximum_bp(x: object, y: object, dz: object, **options: Unpack[_Options]) -> Any:
    'The gradient of maximum by x, y.'
def maxpool1d(x: object, *, kernel: _Ints, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCW", "NWC"] = 'NCW', ceil_mode: bool = False, **options: Unpack[_Options]) -> Any:
    'The largest value in each window. Padding is ignored, and NaN propagates. Of equal values, the first gets the gradient.'
def maxpool2d(x: object, *, kernel: _Ints, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCHW", "NHWC"] = 'NCHW', ceil_mode: bool = False, **options: Unpack[_Options]) -> Any:
    'The largest value in each window. Padding is ignored, and NaN propagates. Of equal values, the first gets the gradient.'
MaxPool2D = maxpool2d
MaxPool = maxpool2d
maxpool = maxpool2d
def maxpool2d_bp(x: object, dy: object, *, kernel: _Ints, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCHW", "NHWC"] = 'NCHW', ceil_mode: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of maxpool2d by x.'
MaxPool2D_bp = maxpool2d_bp
MaxPool_bp = maxpool2d_bp
def maxpool3d(x: object, *, kernel: _Ints, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCDHW", "NDHWC"] = 'NCDHW', ceil_mode: bool = False, **options: Unpack[_Options]) -> Any:
    'The largest value in each window. Padding is ignored, and NaN propagates. Of equal values, the first gets the gradient.'
maxpool3dnew = maxpool3d
def maxpool3d_bp(x: object, dy: object, *, kernel: _Ints, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCDHW", "NDHWC"] = 'NCDHW', ceil_mode: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of maxpool3d by x.'
maxpool3dnew_bp = maxpool3d_bp
def mean_pairwssqerr_loss(predictions: object, weights: object, labels: object, *, reduction: Literal["none", "sum", "mean_by_weight", "mean_by_nonzero_weight"] = 'mean_by_nonzero_weight', **options: Unpack[_Options]) -> Any:
    'For each index of the first axis, twice the mean squared difference between two of its errors, weighted and reduced. The other axes are kept, with extent 1.'
def mean_pairwssqerr_loss_grad(predictions: object, weights: object, labels: object, *, reduction: Literal["none", "sum", "mean_by_weight", "mean_by_nonzero_weight"] = 'mean_by_nonzero_weight', **options: Unpack[_Options]) -> Any:
    'The gradient of the sum of mean_pairwssqerr_loss by predictions, weights, labels.'
def mean_sqerr_loss(predictions: object, weights: object, labels: object, *, reduction: Literal["none", "sum", "mean_by_weight", "mean_by_nonzero_weight"] = 'mean_by_nonzero_weight', **options: Unpack[_Options]) -> Any:
    '(predictions - labels) squared, weighted and reduced.'
def mean_sqerr_loss_grad(predictions: object, weights: object, labels: object, *, reduction: Literal["none", "sum", "mean_by_weight", "mean_by_nonzero_weight"] = 'mean_by_nonzero_weight', **options: Unpack[_Options]) -> Any:
    'The gradient of the sum of mean_sqerr_loss by predictions, weights, labels.'
def mel_weight_matrix(filters: object, dft_length: object, sample_rate: object, lowest_hertz: object, highest_hertz: object, *, dtype: object = 'float32', **options: Unpack[_Options]) -> Any:
    'The matrix that takes a one-sided spectrum to the mel scale, as ONNX defines it. Each column is a triangle.'
def merge_add(*x: object, **options: Unpack[_Options]) -> Any:
    'The sum of arrays that broadcast together.'
mergeadd = merge_add
mergesum = merge_add
add_n = merge_add
addn = merge_add
accumulaten = merge_add
accumulate_n = merge_add
def merge_add_bp(*x: object, **options: Unpack[_Options]) -> Any:
    'The gradient of merge_add by x.'
mergeadd_bp = merge_add_bp
def merge_avg(*x: object, **options: Unpack[_Options]) -> Any:
    'The mean of arrays that broadcast together.'
mergeavg = merge_avg
def merge_avg_bp(*x: object, **options: Unpack[_Options]) -> Any:
    'The gradient of merge_avg by x.'
mergeavg_bp = merge_avg_bp
def merge_max(*x: object, **options: Unpack[_Options]) -> Any:
    'The maximum of arrays that broadcast together, or NaN if one is. The first of equals gets the gradient.'
mergemax = merge_max
MergeMax = merge_max
def merge_max_bp(*x: object, **options: Unpack[_Options]) -> Any:
    'The gradient of merge_max by x.'
mergemax_bp = merge_max_bp
def merge_max_index(*x: object, dtype: object = 'int64', **options: Unpack[_Options]) -> Any:
    'Which of the arrays merge_max takes each element from.'
mergemaxindex = merge_max_index
MergeMaxIndex = merge_max_index
def meshgrid(*x: object, indexing: Literal["xy", "ij"] = 'xy', **options: Unpack[_Options]) -> Any:
    'For each array, a grid that holds its elements along one axis and repeats them along the others.'
def minimum(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'The smaller of x and y, or NaN if either is.'
def minimum_bp(x: object, y: object, dz: object, **options: Unpack[_Options]) -> Any:
    'The gradient of minimum by x, y.'
def mirror_pad(x: object, paddings_: object = None, *, paddings: _Ints | None = None, mode: Literal["reflect", "symmetric"] = 'reflect', **options: Unpack[_Options]) -> Any:
    'Like pad, with mirror images only.'
def mish(x: object, **options: Unpack[_Options]) -> Any:
    'x * tanh(softplus(x)).'
def moments(x: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, **options: Unpack[_Options]) -> Any:
    'The mean and the variance.'
def multi_head_dot_product_attention(q: object, k: object, v: object, wq: object, wk: object, wv: object, wo: object, mask: object = None, *, scaled: bool = True, with_weights: bool = False, **options: Unpack[_Options]) -> Any:
    'dot_product_attention between projections of arrays of [batch, features, time]. wq, wk and wv are [heads, size, features], and wo is [heads * size, outputs].'
def multi_head_dot_product_attention_bp(q: object, k: object, v: object, wq: object, wk: object, wv: object, wo: object, dy: object, mask: object = None, *, scaled: bool = True, with_weights: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of multi_head_dot_product_attention by q, k, v, wq, wk, wv, wo.'
def multiply(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'x * y.'
mul = multiply
Mul = multiply
def multiply_bp(x: object, y: object, dz: object, **options: Unpack[_Options]) -> Any:
    'The gradient of multiply by x, y.'
def nadam_updater(gradient: object, u: object, m: object, lr_: object = None, beta1_: object = None, beta2_: object = None, epsilon_: object = None, iteration_: object = None, *, lr: float = 0.001, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-08, iteration: int = 0, **options: Unpack[_Options]) -> Any:
    "Adam with Nesterov's momentum. With t = iteration + 1, the update is lr / (1 - beta1^t) * (beta1 * next_m + (1 - beta1) * gradient) / (sqrt(next_u) + epsilon). As in ND4J, and unlike PyTorch, u is not corrected for bias and beta1 has no schedule. Each arg can be given as an input of one element instead."
def neg(x: object, **options: Unpack[_Options]) -> Any:
    'The negation.'
negative = neg
def neq_scalar(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'Whether x != y, which have one element each.'
NotEquals = neq_scalar
notequals = neq_scalar
def nesterovs_updater(gradient: object, state: object, lr_: object = None, momentum_: object = None, *, lr: float = 0.1, momentum: float = 0.9, **options: Unpack[_Options]) -> Any:
    "Nesterov's momentum. The next state is momentum * state - lr * gradient, and the update is lr * gradient - momentum * next_state. Each arg can be given as an input of one element instead."
def next_seed(*, first: int | None = None, **options: Unpack[_Options]) -> Any:
    'A seed that differs in each run and in each iteration of a loop.'
def nll_loss(log_probs: object, labels: object, weights: object = None, *, reduction: Literal["mean", "sum", "none"] = 'mean', ignore_index: int | None = None, **options: Unpack[_Options]) -> Any:
    'The negative log-likelihood of labels, where axis 1 of log_probs is the class. A label that is not a class is an error.'
def non_max_suppression(boxes: object, scores: object, max_count_: object = None, overlap_threshold_: object = None, score_threshold_: object = None, *, max_count: int | None = None, overlap_threshold: float = 0.5, score_threshold: float | None = None, **options: Unpack[_Options]) -> Any:
    'The int32 indices, best first, of the [count, 4] boxes that overlap no better box that is kept. A box is two opposite corners. Of equal scores the first wins, and a score of NaN is never kept.'
def non_max_suppression_batched(boxes: object, scores: object, max_count_: object = None, overlap_threshold_: object = None, score_threshold_: object = None, *, max_count: int | None = None, overlap_threshold: float = 0.5, score_threshold: float | None = None, box_format: Literal["corners", "center"] = 'corners', **options: Unpack[_Options]) -> Any:
    'Like non_max_suppression_v3, for [batches, count, 4] boxes and [batches, classes, count] scores. Each kept box gives a row of its batch, class and index. Of equal scores the first wins, and a score of NaN is never kept.'
def non_max_suppression_overlaps(overlaps: object, scores: object, max_count_: object = None, overlap_threshold_: object = None, score_threshold_: object = None, *, max_count: int | None = None, overlap_threshold: float = 0.5, score_threshold: float | None = None, **options: Unpack[_Options]) -> Any:
    'Like non_max_suppression_v3, where overlaps[i, j] stands for the intersection over union of box i and a kept box j. Of equal scores the first wins, and a score of NaN is never kept.'
def non_max_suppression_v3(boxes: object, scores: object, max_count_: object = None, overlap_threshold_: object = None, score_threshold_: object = None, *, max_count: int | None = None, overlap_threshold: float = 0.5, score_threshold: float | None = None, **options: Unpack[_Options]) -> Any:
    'The int32 indices, best first, of the [count, 4] boxes that overlap no better box that is kept. A box is two opposite corners. Of equal scores the first wins, and a score of NaN is never kept.'
def noop(x: object, **options: Unpack[_Options]) -> Any:
    'True, once its inputs are computed.'
def norm(x: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, p: float = 2.0, **options: Unpack[_Options]) -> Any:
    'The p-norm of the values, as of a vector.'
def normalize_moments(count: object, sum: object, squares: object, *, shift: float = 0.0, **options: Unpack[_Options]) -> Any:
    'The mean and the variance, from what sufficient_statistics gives.'
def not_equals(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'Whether x != y.'
not_equal = not_equals
def nth_element(x: object, n_: object = None, *, n: int | None = None, descending: bool = False, axis: int = -1, **options: Unpack[_Options]) -> Any:
    'The element that would be at position n if an axis were sorted. NaN is above every number.'
def onehot(indices: object, depth_: object = None, on_: object = None, off_: object = None, *, axis: int = -1, depth: int | None = None, on: float = 1, off: float = 0, dtype: object = 'float32', **options: Unpack[_Options]) -> Any:
    'A new axis that holds on at each index and off elsewhere. An index out of range, or negative, has no on.'
def ones_as(x: object, *, dtype: object = None, **options: Unpack[_Options]) -> Any:
    'Ones in the shape of x.'
ones_like = ones_as
def pack_codes(x: object, *, radix: int, group_size: int = 1, axis: int = -1, dtype: object = 'uint8', **options: Unpack[_Options]) -> Any:
    'Packs codes into words, the first in the lowest bits. A code that is not below the radix is an error.'
def pad(x: object, paddings_: object = None, value_: object = None, *, paddings: _Ints | None = None, mode: Literal["constant", "reflect", "symmetric", "edge", "wrap"] = 'constant', value: float = 0, **options: Unpack[_Options]) -> Any:
    'Adds elements before and after each axis. A negative count removes elements first.'
def partition_list(list: object, like: object, **options: Unpack[_Options]) -> Any:
    "A list's items where `like` has one, with zeros for those that are unwritten, and then its other items."
def percentile(x: object, axes_: object = None, *, axes: _Ints | None = None, q: float, interpolation: Literal["lower", "higher", "nearest", "linear"] = 'nearest', keep_dims: bool = False, **options: Unpack[_Options]) -> Any:
    'The value that q percent of the values are below, or NaN if there is one.'
def permute(x: object, permutation_: object = None, *, permutation: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'A view whose axis i is axis permutation[i] of x.'
transpose = permute
def pnormpool1d(x: object, *, kernel: _Ints, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCW", "NWC"] = 'NCW', ceil_mode: bool = False, p: float = 2.0, **options: Unpack[_Options]) -> Any:
    'The p-norm of each window.'
def pnormpool2d(x: object, *, kernel: _Ints, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCHW", "NHWC"] = 'NCHW', ceil_mode: bool = False, p: float = 2.0, **options: Unpack[_Options]) -> Any:
    'The p-norm of each window.'
PnormPool2D = pnormpool2d
PnormPool = pnormpool2d
pnormpool = pnormpool2d
def pnormpool2d_bp(x: object, dy: object, *, kernel: _Ints, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCHW", "NHWC"] = 'NCHW', ceil_mode: bool = False, p: float = 2.0, **options: Unpack[_Options]) -> Any:
    'The gradient of pnormpool2d by x.'
def pnormpool3d(x: object, *, kernel: _Ints, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCDHW", "NDHWC"] = 'NCDHW', ceil_mode: bool = False, p: float = 2.0, **options: Unpack[_Options]) -> Any:
    'The p-norm of each window.'
def pointwise_conv2d(x: object, weights: object, bias: object = None, *, layout: Literal["NCHW", "NHWC"] = 'NCHW', weight_layout: Literal["HWIO", "OIHW", "OHWI"] = 'HWIO', **options: Unpack[_Options]) -> Any:
    'conv2d with 1×1 weights.'
def polygamma(n: object, x: object, **options: Unpack[_Options]) -> Any:
    'The n-th derivative of digamma at x. It is NaN unless n is a whole number from 0.'
polyGamma = polygamma
PolyGamma = polygamma
def pow(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'x to the power y. A negative power of an integer rounds towards zero.'
Pow = pow
def pow_bp(x: object, y: object, dz: object, **options: Unpack[_Options]) -> Any:
    'The gradient of pow by x, y.'
Pow_bp = pow_bp
def prelu(x: object, alpha: object, *, shared_axes: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'x where it is positive, else alpha * x. alpha spans the axes of x after the first.'
def prelu_bp(x: object, alpha: object, dy: object, *, shared_axes: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'The gradient of prelu by x, alpha.'
def pruned_transducer_loss(x: object, labels: object, f_len: object, y_len: object, starts: object, *, blank: int = 0, apply_softmax: bool = True, zero_infinity: bool = False, grad_wrt: Literal["input", "logits", "probs"] = 'input', topology: Literal["regular", "modified"] = 'regular', fastemit_lambda: float = 0.0, delay_penalty: float = 0.0, with_grad: bool = True, **options: Unpack[_Options]) -> Any:
    'The RNN-T loss of each item over the paths within a band of its lattice, and its gradient. x is [B, T, R, C], where x[b, t, r] has the scores at step starts[b, t] + r.'
def pruned_transducer_loss_bp(x: object, labels: object, f_len: object, y_len: object, starts: object, dloss: object, *, blank: int = 0, apply_softmax: bool = True, zero_infinity: bool = False, grad_wrt: Literal["input", "logits", "probs"] = 'input', topology: Literal["regular", "modified"] = 'regular', fastemit_lambda: float = 0.0, delay_penalty: float = 0.0, **options: Unpack[_Options]) -> Any:
    "The gradient of pruned_transducer_loss, times each item's dloss."
def qr(x: object, *, full_matrices: bool = False, **options: Unpack[_Options]) -> Any:
    'x = q @ r, where q has orthonormal columns, and r is upper triangular with no negative element on its diagonal.'
def quantize_linear(x: object, scale: object, zero_point: object = None, *, axis: int = 1, block_size: int | None = None, dtype: object = None, **options: Unpack[_Options]) -> Any:
    'round(x / scale) + zero_point, saturated. The quotient has the dtype of x, and a tie goes to the even side.'
def random_bernoulli(shape_: object = None, seed_: object = None, *, shape: _Ints | None = None, dtype: object = 'float32', seed: int | None = None, probability: float = 0.5, **options: Unpack[_Options]) -> Any:
    '1 with some probability, and else 0.'
def random_crop(x: object, shape_: object = None, seed_: object = None, *, shape: _Ints | None = None, seed: int | None = None, **options: Unpack[_Options]) -> Any:
    'A part of x, at a random place.'
def random_exponential(shape_: object = None, seed_: object = None, *, shape: _Ints | None = None, dtype: object = 'float32', seed: int | None = None, rate: float = 1.0, **options: Unpack[_Options]) -> Any:
    'Exponentially distributed numbers, whose mean is 1 / rate.'
def random_gamma(shape_: object = None, alpha: object = None, beta: object = None, seed_: object = None, *, shape: _Ints | None = None, seed: int | None = None, **options: Unpack[_Options]) -> Any:
    'Gamma-distributed numbers of shape alpha and rate beta, whose mean is alpha / beta. As in PyTorch, the gradient by alpha is that of a number that keeps its quantile.'
def random_gamma_bp(shape_: object = None, alpha: object = None, beta: object = None, seed_: object = None, dy: object = None, *, shape: _Ints | None = None, seed: int | None = None, **options: Unpack[_Options]) -> Any:
    'The gradient of random_gamma by alpha, beta.'
def random_multinomial(logits: object, count_: object = None, seed_: object = None, *, seed: int | None = None, count: int = 1, axis: int = -1, dtype: object = 'int64', **options: Unpack[_Options]) -> Any:
    'Classes that are drawn independently with the probabilities softmax(logits).'
def random_normal(shape_: object = None, seed_: object = None, *, shape: _Ints | None = None, dtype: object = 'float32', seed: int | None = None, mean: float = 0.0, stddev: float = 1.0, **options: Unpack[_Options]) -> Any:
    'Normally distributed numbers, within 5.8 standard deviations of the mean.'
randomnormal = random_normal
def random_poisson(shape_: object = None, rate: object = None, seed_: object = None, *, shape: _Ints | None = None, seed: int | None = None, **options: Unpack[_Options]) -> Any:
    'Poisson-distributed counts whose mean is rate, in its dtype.'
def random_shuffle(x: object, seed_: object = None, *, seed: int | None = None, axis: int = 0, **options: Unpack[_Options]) -> Any:
    'The slices of x along an axis, in a random order.'
def random_stream(**options: Unpack[_Options]) -> Any:
    "The key of the graph's random stream, and a tick that is 0 in its first run and differs in each. Seeds are sums of these and of constants."
def random_uniform(shape_: object = None, min_: object = None, max_: object = None, seed_: object = None, *, shape: _Ints | None = None, dtype: object = 'float32', seed: int | None = None, min: float = 0.0, max: float = 1.0, **options: Unpack[_Options]) -> Any:
    'Numbers spread evenly from min up to but not including max.'
randomuniform = random_uniform
def range(start_: object = None, limit_: object = None, step_: object = None, *, start: float | None = None, limit: float | None = None, step: float | None = None, dtype: object = None, **options: Unpack[_Options]) -> Any:
    'The numbers from start up to but not including limit. A single input is the limit.'
def rank(x: object, *, dtype: object = 'int64', **options: Unpack[_Options]) -> Any:
    'The number of axes of x.'
def rationaltanh(x: object, **options: Unpack[_Options]) -> Any:
    'A rational approximation of 1.7159 * tanh(2 * x / 3).'
def rationaltanh_bp(x: object, dy: object, **options: Unpack[_Options]) -> Any:
    'The gradient of rationaltanh by x.'
def read_list(list: object, index_: object = None, *, index: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'One item, which must have been written.'
TensorArrayReadV3 = read_list
tensorarrayreadv3 = read_list
def reciprocal(x: object, **options: Unpack[_Options]) -> Any:
    '1 / x.'
def rectifiedtanh(x: object, **options: Unpack[_Options]) -> Any:
    'max(tanh(x), 0).'
def rectifiedtanh_bp(x: object, dy: object, **options: Unpack[_Options]) -> Any:
    'The gradient of rectifiedtanh by x.'
def reduce_all(x: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, **options: Unpack[_Options]) -> Any:
    'Whether no value is zero.'
def reduce_any(x: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, **options: Unpack[_Options]) -> Any:
    'Whether any value is not zero.'
def reduce_dot(x: object, y: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, **options: Unpack[_Options]) -> Any:
    'The sum of x * y over some axes. y must broadcast to x.'
def reduce_dot_bp(x: object, y: object, dz: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of reduce_dot by x, y.'
def reduce_logsumexp(x: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, **options: Unpack[_Options]) -> Any:
    'log(sum(exp(x))), without overflow.'
def reduce_logsumexp_bp(x: object, dy: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of reduce_logsumexp by x.'
def reduce_max(x: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, allow_empty: bool = False, **options: Unpack[_Options]) -> Any:
    'The largest value, or NaN if there is one.'
def reduce_max_bp(x: object, dy: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, allow_empty: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of reduce_max by x.'
def reduce_mean(x: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, **options: Unpack[_Options]) -> Any:
    'The mean. That of integers is float32, and that of no values is NaN.'
def reduce_mean_bp(x: object, dy: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of reduce_mean by x.'
def reduce_min(x: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, allow_empty: bool = False, **options: Unpack[_Options]) -> Any:
    'The smallest value, or NaN if there is one.'
def reduce_min_bp(x: object, dy: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, allow_empty: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of reduce_min by x.'
def reduce_norm1(x: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, keep_dtype: bool = False, **options: Unpack[_Options]) -> Any:
    'The sum of absolute values.'
def reduce_norm1_bp(x: object, dy: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, keep_dtype: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of reduce_norm1 by x.'
def reduce_norm2(x: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, **options: Unpack[_Options]) -> Any:
    'The square root of the sum of squares.'
def reduce_norm2_bp(x: object, dy: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of reduce_norm2 by x.'
def reduce_norm_max(x: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, **options: Unpack[_Options]) -> Any:
    'The largest absolute value.'
def reduce_norm_max_bp(x: object, dy: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of reduce_norm_max by x.'
def reduce_prod(x: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, keep_dtype: bool = False, **options: Unpack[_Options]) -> Any:
    'The product.'
def reduce_prod_bp(x: object, dy: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, keep_dtype: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of reduce_prod by x.'
def reduce_sqnorm(x: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, keep_dtype: bool = False, **options: Unpack[_Options]) -> Any:
    'The sum of squares.'
def reduce_sqnorm_bp(x: object, dy: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, keep_dtype: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of reduce_sqnorm by x.'
def reduce_stdev(x: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, bias_corrected: bool = False, **options: Unpack[_Options]) -> Any:
    'The standard deviation.'
def reduce_stdev_bp(x: object, dy: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, bias_corrected: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of reduce_stdev by x.'
def reduce_sum(x: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, keep_dtype: bool = False, **options: Unpack[_Options]) -> Any:
    'The sum.'
def reduce_sum_bp(x: object, dy: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, keep_dtype: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of reduce_sum by x.'
def reduce_variance(x: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, bias_corrected: bool = False, **options: Unpack[_Options]) -> Any:
    'The variance.'
def reduce_variance_bp(x: object, dy: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, bias_corrected: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of reduce_variance by x.'
def relu(x: object, *, cutoff: float = 0, **options: Unpack[_Options]) -> Any:
    'max(x, cutoff).'
def relu6(x: object, *, cutoff: float = 0, **options: Unpack[_Options]) -> Any:
    'min(max(x, cutoff), 6).'
def relu6_bp(x: object, dy: object, *, cutoff: float = 0, **options: Unpack[_Options]) -> Any:
    'The gradient of relu6 by x.'
def relu_bp(x: object, dy: object, *, cutoff: float = 0, **options: Unpack[_Options]) -> Any:
    'The gradient of relu by x.'
ReluGrad = relu_bp
def relu_layer(x: object, w: object, b: object, *, cutoff: float = 0, **options: Unpack[_Options]) -> Any:
    'relu(x * w + b), for matrices x and w.'
def repeat(x: object, repeats_: object = None, *, repeats: _Ints | None = None, axis: int, **options: Unpack[_Options]) -> Any:
    'Repeats each slice of x along an axis, next to itself.'
def reshape(x: object, shape_: object = None, *, shape: _Ints | None = None, zero_copies_extent: bool = False, order: Literal["c", "f"] = 'c', **options: Unpack[_Options]) -> Any:
    'The same elements under another shape. It is a view if the strides allow one.'
def reshapeas(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'The elements of x in the shape of y.'
reshape_as = reshapeas
def resize(x: object, sizes_: object = None, scales: object = None, crop: object = None, *, sizes: _Ints | None = None, axes: _Ints | None = None, mode: Literal["nearest", "linear", "cubic"] = 'nearest', coordinates: Literal["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"] = 'half_pixel', rounding: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "floor_unless_shrinking"] = 'round_prefer_floor', aspect_ratio: Literal["stretch", "not_larger", "not_smaller"] = 'stretch', antialias: bool = False, exclude_outside: bool = False, cubic_coefficient: float = -0.75, fill: float = 0.0, **options: Unpack[_Options]) -> Any:
    "Resamples axes of x to new sizes, or by scales, as ONNX's Resize does. `crop` lists the starts and then the ends of the part to resample, from 0 to 1. Interpolated integers are rounded."
def resize_area(image: object, size_: object = None, *, size: _Ints | None = None, align_corners: bool = False, **options: Unpack[_Options]) -> Any:
    'Resizes NHWC or HWC images by the mean over the area that each new pixel covers. Integers give float32.'
def resize_bicubic(image: object, size_: object = None, *, size: _Ints | None = None, align_corners: bool = False, half_pixel_centers: bool = False, **options: Unpack[_Options]) -> Any:
    "Resizes NHWC or HWC images by cubic interpolation, with positions rounded to 1/1024 of a pixel as in TensorFlow. The filter's coefficient is -0.75; with `half_pixel_centers` it is -0.5, and pixels past the edge are left out. Integers give float32."
def resize_bilinear(image: object, size_: object = None, *, size: _Ints | None = None, align_corners: bool = False, half_pixel_centers: bool = False, **options: Unpack[_Options]) -> Any:
    'Resizes NHWC or HWC images by linear interpolation. Integers give float32.'
def resize_images(image: object, size_: object = None, *, size: _Ints | None = None, method: Literal["bilinear", "nearest", "bicubic", "area"] = 'bilinear', preserve_aspect_ratio: bool = False, align_corners: bool = False, **options: Unpack[_Options]) -> Any:
    'resize_bilinear, resize_nearest_neighbor, resize_bicubic or resize_area, as in TensorFlow 1. Integers give float32, except with "nearest".'
def resize_nearest_neighbor(image: object, size_: object = None, *, size: _Ints | None = None, align_corners: bool = False, half_pixel_centers: bool = False, **options: Unpack[_Options]) -> Any:
    'Resizes NHWC or HWC images by copying the nearest pixel.'
def reverse(x: object, axes_: object = None, *, axes: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'A view that runs backwards along some axes.'
reverse_v2 = reverse
def reverse_bp(x: object, axes_: object = None, dy: object = None, *, axes: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'The gradient of reverse by x.'
def reverse_divide(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'y / x.'
reversedivide = reverse_divide
RDiv = reverse_divide
def reverse_divide_bp(x: object, y: object, dz: object, **options: Unpack[_Options]) -> Any:
    'The gradient of reverse_divide by x, y.'
reversedivide_bp = reverse_divide_bp
def reverse_mod(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'fmod(y, x), which has the sign of y. ND4J rounds x and y first.'
reversemod = reverse_mod
def reverse_mod_bp(x: object, y: object, dz: object, **options: Unpack[_Options]) -> Any:
    'The gradient of reverse_mod by x, y.'
reversemod_bp = reverse_mod_bp
def reverse_sequence(x: object, lengths: object, *, sequence_axis: int, batch_axis: int = 0, **options: Unpack[_Options]) -> Any:
    'Reverses the first lengths[b] steps of each sequence b, and keeps the rest.'
def reverse_subtract(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'y - x.'
reversesubtract = reverse_subtract
RSub = reverse_subtract
def reverse_subtract_bp(x: object, y: object, dz: object, **options: Unpack[_Options]) -> Any:
    'The gradient of reverse_subtract by x, y.'
reversesubtract_bp = reverse_subtract_bp
def rgb_to_grayscale(x: object, *, axis: int = -1, **options: Unpack[_Options]) -> Any:
    '0.2989 r + 0.587 g + 0.114 b, as one channel. An integer result is truncated.'
rgb_to_grs = rgb_to_grayscale
def rgb_to_hsv(x: object, *, axis: int = -1, **options: Unpack[_Options]) -> Any:
    'Hue in turns from 0 to 1, saturation, and the largest channel as the value.'
def rgb_to_yiq(x: object, *, axis: int = -1, **options: Unpack[_Options]) -> Any:
    'Luma and the two colour differences of NTSC.'
def rgb_to_yuv(x: object, *, axis: int = -1, **options: Unpack[_Options]) -> Any:
    'Luma and the two colour differences of analogue PAL.'
def rms_prop_updater(gradient: object, state: object, lr_: object = None, decay_: object = None, epsilon_: object = None, *, lr: float = 0.1, decay: float = 0.95, epsilon: float = 1e-08, **options: Unpack[_Options]) -> Any:
    "RMSProp. The state is a moving average of the gradient's squares, and the update is lr * gradient / (sqrt(next_state) + epsilon). Each arg can be given as an input of one element instead."
def rnn_layer(x: object, wx: object, wr: object, bias: object = None, lengths: object = None, h0: object = None, *, layout: Literal["tbf", "btf", "bft"] = 'tbf', direction: Literal["forward", "backward", "sum", "concat", "stack"] = 'forward', padded_at: Literal["end", "start"] = 'end', gate_clip: float = 0.0, return_sequence: bool = True, return_last_h: bool = False, cell_activation: Literal["tanh", "relu", "sigmoid", "affine", "leaky_relu", "thresholded_relu", "scaled_tanh", "hard_sigmoid", "elu", "softsign", "softplus"] = 'tanh', cell_alpha: float | None = None, cell_beta: float | None = None, **options: Unpack[_Options]) -> Any:
    'A simple recurrent layer: h = activation(x * wx + h * wr + bias) at each step. The returned outputs come in the order sequence, last h, last c. With two directions, every input but x and lengths, and each last state, has a leading axis of 2. Padding gives zeros, and a sequence of length 0 has last states of zeros.'
def rnn_layer_bp(x: object, wx: object, wr: object, bias: object = None, lengths: object = None, h0: object = None, d_sequence: object = None, d_last_h: object = None, *, layout: Literal["tbf", "btf", "bft"] = 'tbf', direction: Literal["forward", "backward", "sum", "concat", "stack"] = 'forward', padded_at: Literal["end", "start"] = 'end', gate_clip: float = 0.0, return_sequence: bool = True, return_last_h: bool = False, cell_activation: Literal["tanh", "relu", "sigmoid", "affine", "leaky_relu", "thresholded_relu", "scaled_tanh", "hard_sigmoid", "elu", "softsign", "softplus"] = 'tanh', cell_alpha: float | None = None, cell_beta: float | None = None, **options: Unpack[_Options]) -> Any:
    'The gradients of rnn_layer, one for each of its inputs that is given; that of lengths is zeros. An output whose gradient is left out adds nothing.'
def roi_align(x: object, boxes: object, images: object, *, size: _Ints, scale: float = 1.0, samples: int = 0, mode: Literal["mean", "max"] = 'mean', aligned: bool = True, **options: Unpack[_Options]) -> Any:
    'Cuts each box (x1, y1, x2, y2) of the NCHW image that `images` names into bins, and pools linearly interpolated samples over each. The result is [boxes, channels, rows, columns].'
def roi_pool(x: object, boxes: object, images: object, *, size: _Ints, scale: float = 1.0, **options: Unpack[_Options]) -> Any:
    'Cuts each box (x1, y1, x2, y2) of the NCHW image that `images` names into bins of whole pixels, and gives the largest in each, or 0 if it has none. The corners are rounded, and lie inside the box. The result is [boxes, channels, rows, columns].'
def roll(x: object, shifts_: object = None, axes_: object = None, *, shifts: _Ints | None = None, axes: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'Moves the elements of x along some axes. Those that leave one end come in at the other.'
def rotary_embedding(x: object, cos: object, sin: object, *, rotated: int | None = None, interleaved: bool = False, **options: Unpack[_Options]) -> Any:
    'Turns pairs of elements on the last axis of x, each by its own angle. cos and sin have an element for each pair on their last axis, and broadcast on the others.'
def round(x: object, *, ties: Literal["even", "away"] = 'even', **options: Unpack[_Options]) -> Any:
    'Rounds to the nearest integer.'
rint = round
def rshift_bits(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'x shifted right by y bits, keeping its sign. If y is negative or at least the width, only the sign is left.'
def rsqrt(x: object, **options: Unpack[_Options]) -> Any:
    '1 / sqrt(x).'
def scatter_add(x: object, indices: object, updates: object, **options: Unpack[_Options]) -> Any:
    'A copy of x in which each slice x[indices[i]] has updates[i] added. Negative indices count from the end, and one out of range is an error.'
ScatterAdd = scatter_add
def scatter_div(x: object, indices: object, updates: object, **options: Unpack[_Options]) -> Any:
    'A copy of x in which each slice x[indices[i]] is divided by updates[i]. Negative indices count from the end, and one out of range is an error.'
ScatterDiv = scatter_div
def scatter_elements(x: object, indices: object, updates: object, *, axis: int = 0, reduction: Literal["replace", "add", "mul", "max", "min", "mean"] = 'replace', **options: Unpack[_Options]) -> Any:
    "A copy of x that takes each update at the update's own place, but at its index on one axis. Negative indices count from the end, and one out of range is an error."
def scatter_list(list: object, indices_: object = None, values: object = None, *, indices: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'The list with a row of values at each index.'
TensorArrayScatterV3 = scatter_list
tensorarrayscatterv3 = scatter_list
def scatter_max(x: object, indices: object, updates: object, **options: Unpack[_Options]) -> Any:
    'A copy of x in which each slice x[indices[i]] is raised to at least updates[i]. Negative indices count from the end, and one out of range is an error.'
ScatterMax = scatter_max
def scatter_min(x: object, indices: object, updates: object, **options: Unpack[_Options]) -> Any:
    'A copy of x in which each slice x[indices[i]] is lowered to at most updates[i]. Negative indices count from the end, and one out of range is an error.'
ScatterMin = scatter_min
def scatter_mul(x: object, indices: object, updates: object, **options: Unpack[_Options]) -> Any:
    'A copy of x in which each slice x[indices[i]] is multiplied by updates[i]. Negative indices count from the end, and one out of range is an error.'
ScatterMul = scatter_mul
def scatter_nd(indices: object, updates: object, shape_: object = None, *, shape: _Ints | None = None, batch_dims: int = 0, **options: Unpack[_Options]) -> Any:
    'Like scatter_nd_add, into zeros.'
def scatter_nd_add(x: object, indices: object, updates: object, *, batch_dims: int = 0, **options: Unpack[_Options]) -> Any:
    'A copy of x in which the slice at each index tuple along the last axis of indices has its update added. Negative indices count from the end, and one out of range is an error.'
def scatter_nd_sub(x: object, indices: object, updates: object, *, batch_dims: int = 0, **options: Unpack[_Options]) -> Any:
    'A copy of x in which the slice at each index tuple along the last axis of indices has its update subtracted. Negative indices count from the end, and one out of range is an error.'
def scatter_nd_update(x: object, indices: object, updates: object, *, batch_dims: int = 0, reduction: Literal["replace", "add", "mul", "max", "min", "mean"] = 'replace', **options: Unpack[_Options]) -> Any:
    'A copy of x in which the slice at each index tuple along the last axis of indices is updated. Negative indices count from the end, and one out of range is an error.'
def scatter_sub(x: object, indices: object, updates: object, **options: Unpack[_Options]) -> Any:
    'A copy of x in which each slice x[indices[i]] has updates[i] subtracted. Negative indices count from the end, and one out of range is an error.'
ScatterSub = scatter_sub
def scatter_upd(x: object, indices: object, updates: object, **options: Unpack[_Options]) -> Any:
    'A copy of x in which each slice x[indices[i]] is updates[i], for the last such i. Negative indices count from the end, and one out of range is an error.'
ScatterUpdate = scatter_upd
def scatter_update(x: object, updates: object, indices_: object = None, *, indices: _Ints | None = None, axes: _Ints | None = None, operation: Literal["add", "subtract", "multiply", "divide", "reverse_subtract", "reverse_divide", "assign"] = 'assign', **options: Unpack[_Options]) -> Any:
    'A copy of x in which sub-array indices[i] is combined with sub-array i of updates. Sub-arrays span some axes, and are counted in c order over the others.'
scatterupdate = scatter_update
def sconv2d(x: object, depthwise: object, pointwise: object = None, bias: object = None, *, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCHW", "NHWC"] = 'NCHW', weight_layout: Literal["HWIM", "MIHW", "MHWI"] = 'HWIM', **options: Unpack[_Options]) -> Any:
    "`depthwise_conv2d`, then a 1×1 convolution if there are pointwise weights, then a bias. In the layout of those weights, M stands for the result's channels."
def sconv2d_bp(x: object, dy: object, depthwise: object, pointwise: object = None, bias: object = None, *, strides: _Ints = 1, padding: _Ints = 0, dilation: _Ints = 1, padding_mode: Literal["explicit", "same", "same_lower"] = 'explicit', layout: Literal["NCHW", "NHWC"] = 'NCHW', weight_layout: Literal["HWIM", "MIHW", "MHWI"] = 'HWIM', **options: Unpack[_Options]) -> Any:
    'The gradient of sconv2d by x, depthwise, pointwise, bias.'
def segment_max(x: object, segment_ids: object, **options: Unpack[_Options]) -> Any:
    'y[s] is the maximum of the slices x[i] whose sorted segment_ids[i] is s, or 0 if there are none. The last id decides the number of segments, and a negative one is an error.'
def segment_max_bp(x: object, segment_ids: object, dy: object, **options: Unpack[_Options]) -> Any:
    'The gradient of segment_max by x, segment_ids.'
def segment_mean(x: object, segment_ids: object, **options: Unpack[_Options]) -> Any:
    'y[s] is the mean of the slices x[i] whose sorted segment_ids[i] is s, or 0 if there are none. The last id decides the number of segments, and a negative one is an error.'
def segment_mean_bp(x: object, segment_ids: object, dy: object, **options: Unpack[_Options]) -> Any:
    'The gradient of segment_mean by x, segment_ids.'
def segment_min(x: object, segment_ids: object, **options: Unpack[_Options]) -> Any:
    'y[s] is the minimum of the slices x[i] whose sorted segment_ids[i] is s, or 0 if there are none. The last id decides the number of segments, and a negative one is an error.'
def segment_min_bp(x: object, segment_ids: object, dy: object, **options: Unpack[_Options]) -> Any:
    'The gradient of segment_min by x, segment_ids.'
def segment_prod(x: object, segment_ids: object, *, keep_dtype: bool = False, **options: Unpack[_Options]) -> Any:
    'y[s] is the product of the slices x[i] whose sorted segment_ids[i] is s, or 1 if there are none. The last id decides the number of segments, and a negative one is an error.'
def segment_prod_bp(x: object, segment_ids: object, dy: object, *, keep_dtype: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of segment_prod by x, segment_ids.'
def segment_sum(x: object, segment_ids: object, *, keep_dtype: bool = False, **options: Unpack[_Options]) -> Any:
    'y[s] is the sum of the slices x[i] whose sorted segment_ids[i] is s, or 0 if there are none. The last id decides the number of segments, and a negative one is an error.'
def segment_sum_bp(x: object, segment_ids: object, dy: object, *, keep_dtype: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of segment_sum by x, segment_ids.'
def select(cond: object, x: object, y: object, **options: Unpack[_Options]) -> Any:
    'x where cond is true, else y. All three broadcast together.'
def selu(x: object, **options: Unpack[_Options]) -> Any:
    'The self-normalising ELU: 1.0507 * elu(x) with alpha 1.6733.'
def selu_bp(x: object, dy: object, **options: Unpack[_Options]) -> Any:
    'The gradient of selu by x.'
def sequence_mask(lengths: object, maxlen_: object = None, *, maxlen: int | None = None, dtype: object = 'bool', truncate: bool = False, **options: Unpack[_Options]) -> Any:
    'mask[..., j] is 1 where j < lengths[...], else 0. The last axis is as long as maxlen or the longest length, whichever is more, unless truncate is set.'
def set_seed(seed_: object = None, *, seed: int | None = None, **options: Unpack[_Options]) -> Any:
    'Restarts the random stream from a seed, and gives that seed.'
def sgd_updater(gradient: object, lr_: object = None, *, lr: float = 0.001, **options: Unpack[_Options]) -> Any:
    "Gradient descent's update: lr * gradient. Each arg can be given as an input of one element instead."
def shape_of(x: object, *, dtype: object = 'int64', start: int = 0, end: int | None = None, **options: Unpack[_Options]) -> Any:
    'The extents of x.'
shape = shape_of
def shapes_of(*x: object, dtype: object = 'int64', **options: Unpack[_Options]) -> Any:
    'The extents of each input.'
shape_n = shapes_of
def shift_bits(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'x shifted left by y bits. If y is negative or at least the width, 0.'
def sigm_cross_entropy_loss(logits: object, weights: object, labels: object, *, label_smoothing: float = 0.0, reduction: Literal["none", "sum", "mean_by_weight", "mean_by_nonzero_weight"] = 'mean_by_nonzero_weight', **options: Unpack[_Options]) -> Any:
    'The binary cross-entropy of sigmoid(logits), weighted and reduced.'
def sigm_cross_entropy_loss_grad(logits: object, weights: object, labels: object, *, label_smoothing: float = 0.0, reduction: Literal["none", "sum", "mean_by_weight", "mean_by_nonzero_weight"] = 'mean_by_nonzero_weight', **options: Unpack[_Options]) -> Any:
    'The gradient of the sum of sigm_cross_entropy_loss by logits, weights, labels.'
def sigmoid(x: object, **options: Unpack[_Options]) -> Any:
    '1 / (1 + exp(-x)).'
def sigmoid_bp(x: object, dy: object, **options: Unpack[_Options]) -> Any:
    'The gradient of sigmoid by x.'
def sign(x: object, **options: Unpack[_Options]) -> Any:
    '-1, 0 or 1 by the sign of x. NaN stays NaN.'
def simple_transducer_loss(am: object, lm: object, labels: object, f_len: object, y_len: object, *, blank: int = 0, zero_infinity: bool = False, topology: Literal["regular", "modified"] = 'regular', fastemit_lambda: float = 0.0, delay_penalty: float = 0.0, lm_scale: float = 0.0, am_scale: float = 0.0, with_grad: bool = True, **options: Unpack[_Options]) -> Any:
    "The RNN-T loss of each item for the logits am[b, t] + lm[b, u], which are never stored. am is [B, T, C] and lm is [B, U, C]. An occupancy, [B, T, U], is the probability that a path takes a cell's blank or its label."
def simple_transducer_loss_bp(am: object, lm: object, labels: object, f_len: object, y_len: object, dlosses: object, *, blank: int = 0, zero_infinity: bool = False, topology: Literal["regular", "modified"] = 'regular', fastemit_lambda: float = 0.0, delay_penalty: float = 0.0, lm_scale: float = 0.0, am_scale: float = 0.0, with_grad: bool = True, **options: Unpack[_Options]) -> Any:
    'The gradient of simple_transducer_loss by am, lm.'
def sin(x: object, **options: Unpack[_Options]) -> Any:
    'The sine.'
def sinh(x: object, **options: Unpack[_Options]) -> Any:
    'The hyperbolic sine.'
def size(x: object, *, dtype: object = 'int64', **options: Unpack[_Options]) -> Any:
    'The number of elements of x.'
def size_at(x: object, *, dtype: object = 'int64', axis: int = 0, **options: Unpack[_Options]) -> Any:
    'The extent of one axis of x.'
def size_list(list: object, **options: Unpack[_Options]) -> Any:
    'The number of items, as int64.'
TensorArraySizeV3 = size_list
tensorarraysizev3 = size_list
def slice(x: object, begin_: object = None, size_: object = None, *, begin: _Ints | None = None, size: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'A view of a block of x.'
def slice_axes(x: object, starts_: object = None, ends_: object = None, axes_: object = None, steps_: object = None, *, starts: _Ints | None = None, ends: _Ints | None = None, axes: _Ints | None = None, steps: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'The view x[start:end:step] on some axes. As in Python, negative bounds count from the end, and others are clamped.'
def slice_bp(x: object, begin_: object = None, size_: object = None, dy: object = None, *, begin: _Ints | None = None, size: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'The gradient of slice by x.'
def softmax(x: object, *, axis: int = -1, **options: Unpack[_Options]) -> Any:
    'exp(x), scaled to sum to 1 along an axis.'
def softmax_bp(x: object, dy: object, *, axis: int = -1, **options: Unpack[_Options]) -> Any:
    'The gradient of softmax by x.'
def softmax_cross_entropy_loss(logits: object, weights: object, labels: object, *, label_smoothing: float = 0.0, reduction: Literal["none", "sum", "mean_by_weight", "mean_by_nonzero_weight"] = 'mean_by_nonzero_weight', **options: Unpack[_Options]) -> Any:
    'The cross-entropy of softmax(logits) along the last axis, weighted and reduced. Smoothing counts the classes on that axis, where ND4J takes the extent of axis 1.'
def softmax_cross_entropy_loss_grad(logits: object, weights: object, labels: object, *, label_smoothing: float = 0.0, reduction: Literal["none", "sum", "mean_by_weight", "mean_by_nonzero_weight"] = 'mean_by_nonzero_weight', **options: Unpack[_Options]) -> Any:
    'The gradient of the sum of softmax_cross_entropy_loss by logits, weights, labels.'
def softmax_cross_entropy_loss_with_logits(logits: object, labels: object, *, axis: int = -1, **options: Unpack[_Options]) -> Any:
    'The cross-entropy of softmax(logits) along an axis.'
def softmax_cross_entropy_loss_with_logits_grad(logits: object, labels: object, *, axis: int = -1, **options: Unpack[_Options]) -> Any:
    'The gradient of the sum of softmax_cross_entropy_loss_with_logits by logits, labels.'
def softplus(x: object, **options: Unpack[_Options]) -> Any:
    'log(1 + exp(x)).'
def softplus_bp(x: object, dy: object, **options: Unpack[_Options]) -> Any:
    'The gradient of softplus by x.'
SoftplusGrad = softplus_bp
def softsign(x: object, **options: Unpack[_Options]) -> Any:
    'x / (1 + |x|).'
def softsign_bp(x: object, dy: object, **options: Unpack[_Options]) -> Any:
    'The gradient of softsign by x.'
SoftsignGrad = softsign_bp
def solve(a: object, b: object, *, adjoint: bool = False, **options: Unpack[_Options]) -> Any:
    'The y for which a @ y = b, where a is square and b is a batch of matrices or one vector. The batch axes broadcast.'
def sort(x: object, *, axis: int = -1, descending: bool = False, **options: Unpack[_Options]) -> Any:
    'The elements in order along an axis, and where each was. Equal elements keep their order, and NaN is above every number.'
def space_to_batch(x: object, paddings_: object = None, *, paddings: _Ints | None = None, block_size: int, **options: Unpack[_Options]) -> Any:
    'space_to_batch_nd for NHWC images and square blocks.'
def space_to_batch_nd(x: object, block_shape_: object = None, paddings_: object = None, *, block_shape: _Ints | None = None, paddings: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'Pads x, and makes each place within a block a part of the batch.'
def space_to_depth(x: object, *, block_size: int, layout: Literal["NCHW", "NHWC"] = 'NCHW', mode: Literal["dcr", "crd"] = 'dcr', **options: Unpack[_Options]) -> Any:
    "Gathers each square block of an image's positions into channels."
def sparse_softmax_cross_entropy_loss_with_logits(labels: object, logits: object, **options: Unpack[_Options]) -> Any:
    'The cross-entropy of softmax(logits) along the last axis, with each label the number of a class.'
def sparse_softmax_cross_entropy_loss_with_logits_grad(labels: object, logits: object, **options: Unpack[_Options]) -> Any:
    'The gradient of the sum of sparse_softmax_cross_entropy_loss_with_logits by logits.'
def split(x: object, axis_: object = None, *, axis: int = 0, count: int, **options: Unpack[_Options]) -> Any:
    'Views of equal parts of an axis.'
def split_list(list: object, values: object, sizes_: object = None, *, sizes: _Ints | None = None, axis: int = 0, **options: Unpack[_Options]) -> Any:
    'The list with parts of values as its first items.'
TensorArraySplitV3 = split_list
tensorarraysplitv3 = split_list
def split_v(x: object, sizes_: object = None, axis_: object = None, *, sizes: _Ints | None = None, axis: int = 0, **options: Unpack[_Options]) -> Any:
    'Views of consecutive parts of an axis.'
def sqrt(x: object, **options: Unpack[_Options]) -> Any:
    'The square root.'
def sqrtm(x: object, **options: Unpack[_Options]) -> Any:
    'The principal square root of each matrix: y @ y = x. A negative real eigenvalue is an error.'
def square(x: object, **options: Unpack[_Options]) -> Any:
    'x times x.'
def squared_difference(x: object, y: object, **options: Unpack[_Options]) -> Any:
    '(x - y) squared.'
squaredsubtract = squared_difference
squareddifference = squared_difference
def squared_difference_bp(x: object, y: object, dz: object, **options: Unpack[_Options]) -> Any:
    'The gradient of squared_difference by x, y.'
squaredsubtract_bp = squared_difference_bp
def squeeze(x: object, axes_: object = None, *, axes: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'A view without some axes of extent 1.'
def sru(x: object, w: object, bias: object, c0: object, mask: object = None, **options: Unpack[_Options]) -> Any:
    "A simple recurrent unit over x of shape [batch, features, time]. w is stored transposed, as [3 * features, features], and `mask` scales x at every step. With [z, f, r] = x * w, and the bias's halves added to f and r: c = sigmoid(f) * c + (1 - sigmoid(f)) * z, and h = sigmoid(r) * tanh(c) + (1 - sigmoid(r)) * x."
def sru_bi(x: object, w: object, bias: object, c0: object, mask: object = None, **options: Unpack[_Options]) -> Any:
    "A simple recurrent unit over x of shape [time, batch, features], in which the second half of the features runs backwards. The columns of w are z, f and r for each feature in turn. `mask` scales x and tanh(c). With [z, f, r] = x * w, and the bias's halves added to f and r: c = sigmoid(f) * c + (1 - sigmoid(f)) * z, and h = sigmoid(r) * tanh(c) + (1 - sigmoid(r)) * x."
def sru_bi_bp(x: object, w: object, bias: object, c0: object, c: object, d_last_c: object, dh: object, mask: object = None, **options: Unpack[_Options]) -> Any:
    'The gradients of sru_bi, from its c and the gradients of its last c and of h. As in ND4J, dw has one matrix for each step, and their sum is the gradient of w.'
def sru_bp(x: object, w: object, bias: object, c0: object, c: object, d_last_c: object, dh: object, mask: object = None, **options: Unpack[_Options]) -> Any:
    'The gradients of sru, from its c and the gradients of its last c and of h. As in ND4J, dw has one matrix for each sequence, and their sum is the gradient of w.'
def sru_cell(x: object, c_prev: object, w: object, bias: object, **options: Unpack[_Options]) -> Any:
    "One step of a simple recurrent unit. With [z, f, r] = x * w, and the bias's halves added to f and r: c = sigmoid(f) * c + (1 - sigmoid(f)) * z, and h = sigmoid(r) * tanh(c) + (1 - sigmoid(r)) * x."
sruCell = sru_cell
def stack(*x: object, axis: int = 0, **options: Unpack[_Options]) -> Any:
    'Joins arrays of one shape along a new axis.'
pack = stack
Pack = stack
parallel_stack = stack
def stack_list(list: object, *, axis: int = 0, dtype: object = None, element_shape: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'All the items, joined along a new axis.'
def standardize(x: object, axes_: object = None, *, axes: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'x less its mean, over its standard deviation. Equal values give 0.'
def standardize_bp(x: object, axes_: object = None, dy: object = None, *, axes: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'The gradient of standardize by x.'
def static_bidirectional_rnn(x: object, wx_forward: object, wh_forward: object, bias_forward: object, wx_backward: object, wh_backward: object, bias_backward: object, h0_forward: object = None, h0_backward: object = None, lengths: object = None, **options: Unpack[_Options]) -> Any:
    "static_rnn in both directions, with the sequences joined along the features. At each step h = tanh(x * wx + h * wh + b), where b is the sum of the bias's two halves. Padding gives zeros, and a sequence of length 0 has h0 as its last h."
def static_rnn(x: object, wx: object, wh: object, bias: object, h0: object = None, lengths: object = None, **options: Unpack[_Options]) -> Any:
    "A simple recurrent layer over x of shape [time, batch, features]. At each step h = tanh(x * wx + h * wh + b), where b is the sum of the bias's two halves. Padding gives zeros, and a sequence of length 0 has h0 as its last h."
def stft(x: object, frame_step_: object = None, window: object = None, frame_length_: object = None, *, frame_step: int | None = None, frame_length: int | None = None, onesided: bool = True, **options: Unpack[_Options]) -> Any:
    'The dft of each windowed frame of x, from [batch, samples] or [batch, samples, 1 or 2] to [batch, frames, bins, 2]. The signal is not padded.'
def stop_gradient(x: object, **options: Unpack[_Options]) -> Any:
    'A copy of x that counts as a constant when a graph is differentiated.'
StopGradient = stop_gradient
def strided_slice(x: object, begin_: object = None, end_: object = None, strides_: object = None, *, begin: _Ints | None = None, end: _Ints | None = None, strides: _Ints | None = None, begin_mask: int = 0, ellipsis_mask: int = 0, end_mask: int = 0, new_axis_mask: int = 0, shrink_axis_mask: int = 0, **options: Unpack[_Options]) -> Any:
    'The view x[begin[0]:end[0]:strides[0], ...] as in Python, with masks for its other forms.'
stridedslice = strided_slice
def strided_slice_bp(x: object, dy: object, begin_: object = None, end_: object = None, strides_: object = None, *, begin: _Ints | None = None, end: _Ints | None = None, strides: _Ints | None = None, begin_mask: int = 0, ellipsis_mask: int = 0, end_mask: int = 0, new_axis_mask: int = 0, shrink_axis_mask: int = 0, **options: Unpack[_Options]) -> Any:
    'The gradient of strided_slice by x.'
def subtract(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'x - y.'
sub = subtract
Sub = subtract
def subtract_bp(x: object, y: object, dz: object, **options: Unpack[_Options]) -> Any:
    'The gradient of subtract by x, y.'
def sufficient_statistics(x: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, shift: float | None = None, **options: Unpack[_Options]) -> Any:
    'How many values there are, their sum and the sum of their squares, for normalize_moments.'
def svd(x: object, *, compute_vectors: bool = True, full_matrices: bool = False, **options: Unpack[_Options]) -> Any:
    'x = u @ diag(s) @ vᵀ, where the singular values s fall, and u and v have orthonormal columns. The largest element of each column of v is positive.'
def swish(x: object, **options: Unpack[_Options]) -> Any:
    'x * sigmoid(x).'
silu = swish
def sync_batchnorm(x: object, ex: object, exs: object, gamma: object, beta: object, *, eps: float = 1e-05, **options: Unpack[_Options]) -> Any:
    'gamma * (x - ex) / sqrt(exs - ex * ex + eps) + beta in each channel of [N, C, ...].'
batchnorm_forward = sync_batchnorm
def sync_batchnorm_bp(x: object, ex: object, exs: object, gamma: object, beta: object, dy: object, *, eps: float = 1e-05, **options: Unpack[_Options]) -> Any:
    'The gradients of sync_batchnorm. For training, add expectation_bp to dx.'
batchnorm_backward = sync_batchnorm_bp
def sync_batchnorm_inplace(x: object, ex: object, exs: object, gamma: object, beta: object, *, eps: float = 1e-05, **options: Unpack[_Options]) -> Any:
    'sync_batchnorm, written over x.'
inp_batchnorm_forward = sync_batchnorm_inplace
def sync_batchnorm_inplace_bp(y: object, ex: object, exs: object, gamma: object, beta: object, dy: object, *, eps: float = 1e-05, **options: Unpack[_Options]) -> Any:
    'sync_batchnorm_bp from y in place of x. It overwrites nothing, and gamma must hold no 0.'
inp_batchnorm_backward = sync_batchnorm_inplace_bp
def tan(x: object, **options: Unpack[_Options]) -> Any:
    'The tangent.'
def tanh(x: object, **options: Unpack[_Options]) -> Any:
    'The hyperbolic tangent.'
def tanh_bp(x: object, dy: object, **options: Unpack[_Options]) -> Any:
    'The gradient of tanh by x.'
TanhGrad = tanh_bp
def tdt_loss(x: object, labels: object, f_len: object, y_len: object, *, durations: _Ints, sigma: float = 0.0, blank: int = 0, zero_infinity: bool = False, fastemit_lambda: float = 0.0, with_grad: bool = True, **options: Unpack[_Options]) -> Any:
    'The token-and-duration (TDT) loss of each item, and its gradient. x is [B, T, U, C + D]: the logits of the tokens, and then those of the durations.'
def tdt_loss_bp(x: object, labels: object, f_len: object, y_len: object, dloss: object, *, durations: _Ints, sigma: float = 0.0, blank: int = 0, zero_infinity: bool = False, fastemit_lambda: float = 0.0, **options: Unpack[_Options]) -> Any:
    "The gradient of tdt_loss, times each item's dloss."
def tensordot(a: object, b: object, *, axes_a: _Ints, axes_b: _Ints, **options: Unpack[_Options]) -> Any:
    'Sums products over pairs of axes. The result has the other axes of a, then those of b.'
tensormmul = tensordot
def tensordot_bp(a: object, b: object, dy: object, *, axes_a: _Ints, axes_b: _Ints, **options: Unpack[_Options]) -> Any:
    'The gradient of tensordot by a, b.'
tensormmul_bp = tensordot_bp
def thresholded_relu(x: object, *, threshold: float = 0.0, **options: Unpack[_Options]) -> Any:
    'x where it is above the threshold, else 0.'
thresholdedrelu = thresholded_relu
def thresholded_relu_bp(x: object, dy: object, *, threshold: float = 0.0, **options: Unpack[_Options]) -> Any:
    'The gradient of thresholded_relu by x.'
thresholdedrelu_bp = thresholded_relu_bp
def tile(x: object, repeats_: object = None, *, repeats: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'Repeats the whole of x along each axis.'
def tile_bp(x: object, repeats_: object = None, dy: object = None, *, repeats: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'The gradient of tile by x.'
def tile_to_shape(x: object, shape_: object = None, *, shape: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'Repeats the whole of x until it has a shape, which may add leading axes.'
def tile_to_shape_bp(x: object, shape_: object = None, dy: object = None, *, shape: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'The gradient of tile_to_shape by x.'
def to_double(x: object, **options: Unpack[_Options]) -> Any:
    'x cast to float64.'
def to_float16(x: object, **options: Unpack[_Options]) -> Any:
    'x cast to float16.'
def to_float32(x: object, **options: Unpack[_Options]) -> Any:
    'x cast to float32.'
def to_int32(x: object, **options: Unpack[_Options]) -> Any:
    'x cast to int32.'
def to_int64(x: object, **options: Unpack[_Options]) -> Any:
    'x cast to int64.'
def to_uint32(x: object, **options: Unpack[_Options]) -> Any:
    'x cast to uint32.'
def to_uint64(x: object, **options: Unpack[_Options]) -> Any:
    'x cast to uint64.'
def toggle_bits(x: object, **options: Unpack[_Options]) -> Any:
    'x with every bit flipped.'
bitwise_not = toggle_bits
def top_k(x: object, k_: object = None, *, axis: int = -1, k: int = 1, sorted: bool = True, largest: bool = True, **options: Unpack[_Options]) -> Any:
    'The k largest elements along an axis, and where each was. Equal elements keep their order, and NaN is above every number.'
def trace(x: object, **options: Unpack[_Options]) -> Any:
    'The sum of the diagonal of each matrix on the last two axes.'
def transducer_align(x: object, labels: object, f_len: object, y_len: object, batch_offset: object = None, *, blank: int = 0, apply_softmax: bool = True, topology: Literal["regular", "modified"] = 'regular', **options: Unpack[_Options]) -> Any:
    "The frame of each label on an item's likeliest path, and that path's log-probability. The inputs are those of transducer_loss. frames is padded with -1, and is all -1 for an item that has no path."
def transducer_joint(f: object, g: object, f_len: object, g_len: object, batch_offset: object = None, seed_: object = None, *, pack_output: bool = False, packed_batch: int = 0, relu: bool = False, dropout_prob: float = 0.0, with_mask: bool = True, seed: int | None = None, **options: Unpack[_Options]) -> Any:
    'h[b, t, u] = f[b, t] + g[b, u], with optional ReLU and dropout, where t < f_len[b] and u < g_len[b]. Padding is -1.'
transducer_joint_forward = transducer_joint
def transducer_joint_bp(f: object, g: object, f_len: object, g_len: object, dh: object, batch_offset: object = None, mask: object = None, seed_: object = None, *, pack_output: bool = False, packed_batch: int = 0, relu: bool = False, dropout_prob: float = 0.0, with_mask: bool = True, seed: int | None = None, **options: Unpack[_Options]) -> Any:
    'The gradients of transducer_joint. Without a mask, it is computed again from f, g and the args. A mask may also come in the place of batch_offset.'
transducer_joint_backward = transducer_joint_bp
def transducer_joint_loss(f: object, g: object, weight: object, bias: object = None, labels: object = None, f_len: object = None, y_len: object = None, *, blank: int = 0, zero_infinity: bool = False, topology: Literal["regular", "modified"] = 'regular', fastemit_lambda: float = 0.0, delay_penalty: float = 0.0, activation: Literal["relu", "tanh", "none"] = 'relu', with_grad: bool = True, **options: Unpack[_Options]) -> Any:
    'The RNN-T loss of each item for the logits weight * activation(f[b, t] + g[b, u]) + bias, which are never all stored. f is [B, T, H], g is [B, U, H] and weight is [C, H].'
def transducer_joint_loss_bp(f: object, g: object, weight: object, bias: object = None, labels: object = None, f_len: object = None, y_len: object = None, dlosses: object = None, *, blank: int = 0, zero_infinity: bool = False, topology: Literal["regular", "modified"] = 'regular', fastemit_lambda: float = 0.0, delay_penalty: float = 0.0, activation: Literal["relu", "tanh", "none"] = 'relu', with_grad: bool = True, **options: Unpack[_Options]) -> Any:
    'The gradient of transducer_joint_loss by f, g, weight, bias.'
def transducer_loss(x: object, labels: object, f_len: object, y_len: object, batch_offset: object = None, *, blank: int = 0, apply_softmax: bool = True, zero_infinity: bool = False, grad_wrt: Literal["input", "logits", "probs"] = 'input', topology: Literal["regular", "modified"] = 'regular', fastemit_lambda: float = 0.0, delay_penalty: float = 0.0, with_grad: bool = True, **options: Unpack[_Options]) -> Any:
    'The RNN-T loss of each item, -log P(labels), and its gradient. x is [B, T, U, C], or packed as [P, C] with f_len * (y_len + 1) rows for each item.'
rnnt_loss = transducer_loss
def transducer_loss_bp(x: object, labels: object, f_len: object, y_len: object, dloss: object, batch_offset: object = None, *, blank: int = 0, apply_softmax: bool = True, zero_infinity: bool = False, grad_wrt: Literal["input", "logits", "probs"] = 'input', topology: Literal["regular", "modified"] = 'regular', fastemit_lambda: float = 0.0, delay_penalty: float = 0.0, **options: Unpack[_Options]) -> Any:
    "The gradient of transducer_loss, times each item's dloss."
def transducer_prune_gather(g: object, starts: object, *, width: int, **options: Unpack[_Options]) -> Any:
    'The rows of g [B, U, H] that a pruned lattice keeps: y[b, t, r] = g[b, starts[b, t] + r]. If g has fewer than `width` steps, its last is repeated.'
def transducer_prune_gather_bp(g: object, starts: object, dy: object, *, width: int, **options: Unpack[_Options]) -> Any:
    'The gradient of transducer_prune_gather by g.'
def transducer_prune_ranges(blank_occupancy: object, label_occupancy: object, f_len: object, y_len: object, *, width: int, topology: Literal["regular", "modified"] = 'regular', **options: Unpack[_Options]) -> Any:
    'For each frame, the first of the `width` steps that a pruned lattice keeps. The occupancies are those of simple_transducer_loss.'
def tri(*, rows: int, columns: int | None = None, diagonal: int = 0, dtype: object = 'float32', **options: Unpack[_Options]) -> Any:
    'A matrix with ones on and below a diagonal, and zeros above it.'
def triangular_solve(a: object, b: object, *, lower: bool = True, unit_diagonal: bool = False, adjoint: bool = False, **options: Unpack[_Options]) -> Any:
    'Like solve, for one triangle of a. The other is not read.'
def tril(x: object, diagonal_: object = None, *, diagonal: int = 0, **options: Unpack[_Options]) -> Any:
    'Each matrix with zeros above a diagonal.'
def triu(x: object, diagonal_: object = None, *, diagonal: int = 0, **options: Unpack[_Options]) -> Any:
    'Each matrix with zeros below a diagonal.'
def triu_bp(x: object, diagonal_: object = None, dy: object = None, *, diagonal: int = 0, **options: Unpack[_Options]) -> Any:
    'The gradient of triu by x.'
def true_divide(x: object, y: object, **options: Unpack[_Options]) -> Any:
    "x / y, as Python's `/`: integers give float64."
def true_pow(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'x to the power y, where integers give float64.'
def truncatediv(x: object, y: object, **options: Unpack[_Options]) -> Any:
    'x / y, rounded towards zero. ND4J rounds x and y first.'
def unbroadcast(x: object, like: object, **options: Unpack[_Options]) -> Any:
    'Undoes broadcasting: sums x over the axes along which `like` would be repeated to meet it. The result has the dtype and shape of `like`.'
def unique(x: object, *, axis: int | None = None, sorted: bool = False, **options: Unpack[_Options]) -> Any:
    "The distinct values of x, and each element's index among them. All NaNs count as one value, above every number."
def unique_all(x: object, *, axis: int | None = None, sorted: bool = False, **options: Unpack[_Options]) -> Any:
    'Like unique_with_counts, with where each value first occurs. All NaNs count as one value, above every number.'
def unique_with_counts(x: object, *, axis: int | None = None, sorted: bool = False, **options: Unpack[_Options]) -> Any:
    'Like unique, with how often each value occurs. All NaNs count as one value, above every number.'
def unpack_codes(x: object, count_: object = None, *, radix: int, group_size: int = 1, axis: int = -1, count: int | None = None, **options: Unpack[_Options]) -> Any:
    'The inverse of pack_codes.'
def unsorted_segment_max(x: object, segment_ids: object, count_: object = None, *, count: int | None = None, **options: Unpack[_Options]) -> Any:
    'y[s] is the maximum of the slices x[i] whose segment_ids[i] is s, or the lowest finite value if there are none. An id out of range is an error.'
def unsorted_segment_max_bp(x: object, segment_ids: object, dy: object, count_: object = None, *, count: int | None = None, **options: Unpack[_Options]) -> Any:
    'The gradient of unsorted_segment_max by x, segment_ids.'
def unsorted_segment_mean(x: object, segment_ids: object, count_: object = None, *, count: int | None = None, **options: Unpack[_Options]) -> Any:
    'y[s] is the mean of the slices x[i] whose segment_ids[i] is s, or 0 if there are none. An id out of range is an error.'
def unsorted_segment_mean_bp(x: object, segment_ids: object, dy: object, count_: object = None, *, count: int | None = None, **options: Unpack[_Options]) -> Any:
    'The gradient of unsorted_segment_mean by x, segment_ids.'
def unsorted_segment_min(x: object, segment_ids: object, count_: object = None, *, count: int | None = None, **options: Unpack[_Options]) -> Any:
    'y[s] is the minimum of the slices x[i] whose segment_ids[i] is s, or the highest finite value if there are none. An id out of range is an error.'
def unsorted_segment_min_bp(x: object, segment_ids: object, dy: object, count_: object = None, *, count: int | None = None, **options: Unpack[_Options]) -> Any:
    'The gradient of unsorted_segment_min by x, segment_ids.'
def unsorted_segment_prod(x: object, segment_ids: object, count_: object = None, *, keep_dtype: bool = False, count: int | None = None, **options: Unpack[_Options]) -> Any:
    'y[s] is the product of the slices x[i] whose segment_ids[i] is s, or 1 if there are none. An id out of range is an error.'
def unsorted_segment_prod_bp(x: object, segment_ids: object, dy: object, count_: object = None, *, keep_dtype: bool = False, count: int | None = None, **options: Unpack[_Options]) -> Any:
    'The gradient of unsorted_segment_prod by x, segment_ids.'
def unsorted_segment_sqrt_n(x: object, segment_ids: object, count_: object = None, *, count: int | None = None, **options: Unpack[_Options]) -> Any:
    'y[s] is the sum over the root of the number of the slices x[i] whose segment_ids[i] is s, or 0 if there are none. An id out of range is an error.'
def unsorted_segment_sqrt_n_bp(x: object, segment_ids: object, dy: object, count_: object = None, *, count: int | None = None, **options: Unpack[_Options]) -> Any:
    'The gradient of unsorted_segment_sqrt_n by x, segment_ids.'
def unsorted_segment_sum(x: object, segment_ids: object, count_: object = None, *, keep_dtype: bool = False, count: int | None = None, **options: Unpack[_Options]) -> Any:
    'y[s] is the sum of the slices x[i] whose segment_ids[i] is s, or 0 if there are none. An id out of range is an error.'
def unsorted_segment_sum_bp(x: object, segment_ids: object, dy: object, count_: object = None, *, keep_dtype: bool = False, count: int | None = None, **options: Unpack[_Options]) -> Any:
    'The gradient of unsorted_segment_sum by x, segment_ids.'
def unstack(x: object, *, axis: int = 0, **options: Unpack[_Options]) -> Any:
    'Views of each slice along an axis, without that axis.'
unpack = unstack
def unstack_list(x: object, *, axis: int = 0, **options: Unpack[_Options]) -> Any:
    'The slices of x along an axis, as a list.'
def upsampling2d(x: object, *, factors: _Ints, layout: Literal["NCHW", "NHWC"] = 'NHWC', **options: Unpack[_Options]) -> Any:
    'Repeats each pixel along the spatial axes.'
upsampling = upsampling2d
def upsampling2d_bp(x: object, dy: object, *, layout: Literal["NCHW", "NHWC"] = 'NHWC', **options: Unpack[_Options]) -> Any:
    'The gradient of upsampling, whose factors follow from the shapes.'
upsampling_bp = upsampling2d_bp
def upsampling3d(x: object, *, factors: _Ints, layout: Literal["NCDHW", "NDHWC"] = 'NDHWC', **options: Unpack[_Options]) -> Any:
    'Repeats each pixel along the spatial axes.'
def upsampling3d_bp(x: object, dy: object, *, layout: Literal["NCDHW", "NDHWC"] = 'NDHWC', **options: Unpack[_Options]) -> Any:
    'The gradient of upsampling, whose factors follow from the shapes.'
def weighted_cross_entropy_with_logits(targets: object, logits: object, weights: object, **options: Unpack[_Options]) -> Any:
    'The binary cross-entropy of sigmoid(logits), with the term of the positive class scaled by `weights`.'
def where(cond: object, x: object = None, y: object = None, **options: Unpack[_Options]) -> Any:
    'The coordinates of the elements of cond that are not zero, a row for each. With x and y it is select, which a graph runs faster, except that a vector cond chooses along the first axis of x.'
Where = where
def where_np(cond: object, x: object = None, y: object = None, **options: Unpack[_Options]) -> Any:
    "The indices at which cond is true, in a vector for each axis. With x and y it is x after NumPy's `x[cond] = y`: the marked places take the elements of y in turn, or its only one. A cond that instead has an element for each row of x takes the rows of x where it is true, and those of y elsewhere."
def write_list(list: object, index_: object = None, value: object = None, *, index: _Ints | None = None, **options: Unpack[_Options]) -> Any:
    'The list with one item set, grown if need be.'
TensorArrayWriteV3 = write_list
tensorarraywritev3 = write_list
def xw_plus_b(x: object, w: object, b: object, *, transpose_w: bool = False, **options: Unpack[_Options]) -> Any:
    'matmul(x, w) + b, in one pass. b broadcasts to the product.'
def xw_plus_b_bp(x: object, w: object, b: object, dy: object, *, transpose_w: bool = False, **options: Unpack[_Options]) -> Any:
    'The gradient of xw_plus_b by x, w, b.'
def yiq_to_rgb(x: object, *, axis: int = -1, **options: Unpack[_Options]) -> Any:
    'The inverse of rgb_to_yiq, to four digits. Nothing is clamped.'
def yuv_to_rgb(x: object, *, axis: int = -1, **options: Unpack[_Options]) -> Any:
    'The inverse of rgb_to_yuv. Nothing is clamped.'
def zero_fraction(x: object, axes_: object = None, *, axes: _Ints | None = None, keep_dims: bool = False, **options: Unpack[_Options]) -> Any:
    'The share of the values that are zero, as float64.'
def zeros_as(x: object, *, dtype: object = None, **options: Unpack[_Options]) -> Any:
    'Zeros in the shape of x.'
zeroslike = zeros_as
zeros_like = zeros_as
def zeta(x: object, q: object, **options: Unpack[_Options]) -> Any:
    'The Hurwitz zeta function: the sum of (q + k)^-x over k from 0, for x > 1. Only q has a gradient.'
Zeta = zeta
