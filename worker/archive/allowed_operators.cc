#include "worker/archive/allowed_operators.h"

#include <set>

#include <ATen/core/dispatch/Dispatcher.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "common/status.h"
#include "worker/executor/number_operators.h"

namespace muster {
namespace {

// Each name stands for its overloads, `out` ones too, and its in-place form.
constexpr std::string_view kAllowed =
    // Layers.
    "linear bilinear embedding embedding_bag conv1d conv2d conv3d conv_transpose1d "
    "conv_transpose2d conv_transpose3d convolution batch_norm instance_norm layer_norm "
    "native_layer_norm group_norm rms_norm _weight_norm scaled_dot_product_attention lstm gru "
    "rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell "
    // Pooling and resampling.
    "max_pool1d max_pool2d max_pool3d max_pool1d_with_indices max_pool2d_with_indices "
    "max_pool3d_with_indices avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d "
    "adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d "
    "adaptive_max_pool3d upsample_nearest1d upsample_nearest2d upsample_nearest3d "
    "_upsample_nearest_exact1d _upsample_nearest_exact2d upsample_linear1d upsample_bilinear2d "
    "upsample_bicubic2d upsample_trilinear3d _upsample_bilinear2d_aa _upsample_bicubic2d_aa "
    "grid_sampler affine_grid_generator pixel_shuffle pixel_unshuffle channel_shuffle im2col "
    "col2im pad constant_pad_nd reflection_pad1d reflection_pad2d replication_pad1d "
    "replication_pad2d "
    // Activations.
    "relu relu6 leaky_relu prelu rrelu elu selu celu gelu silu mish glu sigmoid hardsigmoid "
    "log_sigmoid tanh hardtanh hardswish hardshrink softshrink softplus threshold softmax "
    "log_softmax _softmax _log_softmax "
    // Randomness.
    "dropout feature_dropout alpha_dropout feature_alpha_dropout bernoulli uniform normal "
    "exponential rand rand_like randn randn_like randint randint_like randperm multinomial "
    // Losses and distances.
    "cross_entropy_loss nll_loss nll_loss_nd mse_loss l1_loss smooth_l1_loss huber_loss kl_div "
    "binary_cross_entropy binary_cross_entropy_with_logits poisson_nll_loss soft_margin_loss "
    "margin_ranking_loss hinge_embedding_loss cosine_embedding_loss triplet_margin_loss ctc_loss "
    "cosine_similarity pairwise_distance cdist "
    // Products.
    "matmul mm bmm addmm baddbmm addmv mv dot inner outer einsum tensordot linalg_cross "
    "linalg_vecdot "
    // Arithmetic.
    "add sub rsub mul div true_divide floor_divide remainder fmod neg abs sign sgn reciprocal pow "
    "square sqrt rsqrt exp exp2 expm1 log log2 log10 log1p logit logaddexp xlogy erf erfc erfinv "
    "lgamma digamma sin cos tan asin acos atan atan2 sinh cosh asinh acosh atanh hypot floor ceil "
    "round trunc frac clamp clamp_min clamp_max clip minimum maximum lerp addcmul addcdiv "
    "nan_to_num polar complex real imag conj angle view_as_real view_as_complex fft_fft fft_ifft "
    "fft_rfft fft_irfft fft_fft2 fft_ifft2 fft_rfft2 fft_irfft2 fft_fftn fft_ifftn "
    // Comparisons and logic.
    "eq ne lt le gt ge isnan isinf isfinite isneginf isposinf isin isclose logical_and logical_or "
    "logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_not __and__ __or__ "
    "__xor__ __iand__ __ior__ where all any "
    // Reductions.
    "sum nansum mean nanmean prod var std var_mean std_mean max min amax amin aminmax argmax "
    "argmin median logsumexp cumsum cumprod cummax cummin diff norm linalg_norm "
    "linalg_vector_norm count_nonzero trace sort argsort topk bincount bucketize searchsorted "
    // Shapes.
    "view view_as reshape reshape_as flatten unflatten ravel squeeze unsqueeze t numpy_T mT "
    "transpose swapaxes swapdims permute movedim moveaxis expand expand_as broadcast_to "
    "broadcast_tensors atleast_1d atleast_2d atleast_3d repeat repeat_interleave tile cat concat "
    "concatenate stack hstack vstack split split_with_sizes tensor_split chunk unbind slice "
    "select narrow unfold diagonal diag diag_embed flip roll rot90 tril triu meshgrid "
    // Indexing.
    "index index_select index_put index_add index_copy index_fill gather take_along_dim scatter "
    "scatter_add scatter_reduce slice_scatter select_scatter masked_fill masked_select "
    "masked_scatter nonzero nonzero_numpy one_hot "
    // Making, copying and converting.
    "zeros zeros_like new_zeros ones ones_like new_ones full full_like new_full empty empty_like "
    "new_empty arange linspace eye scalar_tensor fill zero copy clone contiguous detach alias "
    "lift_fresh_copy to _to_copy type_as "
    // Signals and linear algebra.
    "stft hann_window hamming_window fft_fftshift fft_ifftshift fft_rfftn fft_irfftn "
    "linalg_matrix_norm linalg_inv linalg_solve linalg_cholesky linalg_det linalg_slogdet logdet "
    "matrix_exp linalg_matrix_exp kron block_diag addbmm renorm "
    // Other names for the above.
    "multiply divide subtract negative absolute greater greater_equal less less_equal not_equal "
    "arcsin arccos arctan special_expit special_erf special_gammaln linalg_matmul cross mH "
    "matrix_H vdot "
    "dstack column_stack hsplit vsplit fliplr flipud "
    // Rarer ones.
    "max_unpool2d fill_diagonal triu_indices tril_indices logcumsumexp logspace "
    "multi_margin_loss pdist dist kthvalue mode nanmedian fmax fmin take sinc argwhere histc "
    "_unique2 cartesian_prod index_reduce __lshift__ __rshift__ copysign signbit heaviside "
    "deg2rad rad2deg float_power special_entr trapezoid poisson random "
    "fake_quantize_per_tensor_affine fake_quantize_per_channel_affine "
    // Sizes and checks.
    "sym_size sym_numel sym_stride item _local_scalar_dense _assert_scalar _assert_async "
    "sym_constrain_range sym_constrain_range_for_size";

bool IsAllowed(std::string_view name) {
  static const std::set<std::string_view> kNames = absl::StrSplit(kAllowed, ' ');
  return kNames.contains(name) || kNames.contains(absl::StripSuffix(name, "_"));
}

}  // namespace

absl::StatusOr<Node> NodeFor(const std::string& target) {
  const absl::Status refusal =
      Invalid("the operator ", absl::StripPrefix(target, "torch.ops."),
              " is not on Muster's list; write that part of the model with other operators");
  std::string_view name = target;
  if (!absl::ConsumePrefix(&name, "torch.ops.aten.")) {
    const bool known = absl::ConsumePrefix(&name, "_operator.") ||
                       absl::ConsumePrefix(&name, "torch.") || absl::ConsumePrefix(&name, "math.");
    if (!known || FindNumberOperator(name) == nullptr) return refusal;
    return Node{.op = std::string(name)};
  }

  const std::pair<std::string, std::string> parts = absl::StrSplit(name, absl::MaxSplits('.', 1));
  const auto& [op, overload] = parts;
  if (!IsAllowed(op)) return refusal;
  const auto handle = c10::Dispatcher::singleton().findSchema(
      {"aten::" + op, overload == "default" ? "" : overload});
  if (!handle) {
    return Invalid("this LibTorch has no operator aten.", name, "; export with PyTorch 2.10");
  }
  return Node{.op = op,
              .schema = &handle->schema(),
              .seeded = handle->hasTag(at::Tag::nondeterministic_seeded)};
}

}  // namespace muster
