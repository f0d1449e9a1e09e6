#include "solbound/diagnose/recorded/schemas.h"

#include <algorithm>
#include <map>

#include "solbound/diagnose/recorded/table_text.h"

namespace solbound::recorded {
namespace {

// Each entry is `OPERATOR... [> TARGET] : PARAMETER... [> RESULTS];`, the longer overloads of an operator first. Only
// operators that run kernels of their own are here: `linear` or `contiguous` is bounded by the calls inside it.
//   x/2  a tensor with two axes      x/2+  with two or more      x=1  taken as 1 if its value is not recorded
//   -    ignored                     x=    taken as None then    a~b  PyTorch calls it a, and the lowering b
// A target of `-` leaves an overload to the calls inside it. A test holds the entries against PyTorch's schemas.
constexpr std::string_view contractions = R"(
mm : self/2 mat2/2 out_dtype=;
bmm : self/3 mat2/3 out_dtype=;
_int_mm : self/2 mat2/2;
mv : self/2 vec/1;
dot : self/1 tensor/1;
addmm : self/0+ mat1/2 mat2/2 beta=0 alpha=1;
_addmm_activation > addmm : self/0+ mat1/2 mat2/2 beta=0 alpha=1 -;
addmv : self/0+ mat/2 vec/1 beta=0 alpha=1;
baddbmm addbmm : self/0+ batch1/3 batch2/3 beta=0 alpha=1;
_scaled_mm : self/2 mat2/2 scale_a/0+ scale_b/0+ bias - out_dtype= -;
_weight_int8pack_mm : self/2 mat2/2 scales/1;
convolution _convolution > convolution :
  input/3+ weight/3+ bias stride= padding= dilation= transposed= output_padding= groups=;
convolution_backward :
  grad_output/3+ input/3+ weight/3+ - stride= padding= dilation= transposed= output_padding= groups= output_mask= > 3;
cudnn_convolution_backward miopen_convolution_backward > convolution_backward :
  self~input/3+ grad_output/3+ weight/3+ > 3;
_scaled_dot_product_flash_attention > attention : query/4 key/4 value/4 - is_causal=1 - -;
_scaled_dot_product_flash_attention_for_cpu > attention : query/4 key/4 value/4 - is_causal=1 attn_mask~mask -;
_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention > attention :
  query/4 key/4 value/4 attn_bias~mask - - is_causal=1 -;
_scaled_dot_product_flash_attention_backward > attention_backward :
  grad_out/4 query/4 key/4 value/4 - - - - - - - is_causal=1 - - - > 3;
_scaled_dot_product_flash_attention_for_cpu_backward > attention_backward :
  grad_out/4 query/4 key/4 value/4 - - - is_causal=1 attn_mask~mask - > 3;
_scaled_dot_product_efficient_attention_backward > attention_backward :
  grad_out_~grad_out/4 query/4 key/4 value/4 attn_bias~mask - - - - - - is_causal=1 - > 3;
_scaled_dot_product_cudnn_attention_backward > attention_backward :
  grad_out/4 query/4 key/4 value/4 - - - - attn_bias~mask - - - - - is_causal=1 - > 3;
)";

constexpr std::string_view reductions = R"(
sum mean prod : self/0+ dim= keepdim=0 dtype=;
sum mean prod : self/0+ dtype=;
amax amin logsumexp argmax argmin any all : self/0+ dim= keepdim=0;
max min : self/0+ dim= keepdim=0 > 2;
max min > - : - -;
max min any all : self/0+;
linalg_vector_norm : self/0+ ord=1 dim= keepdim=0 dtype=;
var std : self/0+ dim= - keepdim=0;
var_mean std_mean : self/0+ dim= - keepdim=0 > 2;
cumsum cumprod : self/0+ dim dtype;
_softmax _log_softmax : self/0+ dim= half_to_float=0;
_safe_softmax : self/0+ dim= dtype;
_softmax_backward_data _log_softmax_backward_data : grad_output/0+ output/0+ dim= input_dtype=5;
native_layer_norm : input/1+ normalized_shape= weight bias eps=1;
_fused_rms_norm > rms_norm : input/1+ normalized_shape= weight eps=1;
native_layer_norm_backward : grad_out/1+ input/1+ normalized_shape= mean/0+ rstd/0+ weight - output_mask= > 3;
_fused_rms_norm_backward > rms_norm_backward : grad_out/1+ input/1+ normalized_shape= rstd/0+ weight output_mask= > 2;
native_batch_norm : input/2+ weight bias running_mean running_var training= momentum=1 eps=1;
cudnn_batch_norm miopen_batch_norm > native_batch_norm :
  input/2+ weight bias running_mean running_var training= exponential_average_factor~momentum=1 epsilon~eps=1;
native_batch_norm_backward :
  grad_out/2+ input/2+ weight running_mean running_var save_mean save_invstd train= eps=1 output_mask= > 3;
cudnn_batch_norm_backward miopen_batch_norm_backward > native_batch_norm_backward :
  input/2+ grad_output~grad_out/2+ weight - - save_mean/1 save_var~save_invstd/1 - > 3;
native_group_norm : input/2+ weight bias - - - group eps=1;
native_group_norm_backward : grad_out/2+ input/2+ mean/2 rstd/2 weight - - - group output_mask= > 3;
max_pool2d_with_indices : self/3+ kernel_size stride padding dilation ceil_mode > 2;
max_pool3d_with_indices : self/4+ kernel_size stride padding dilation ceil_mode > 2;
max_pool2d_with_indices_backward : grad_output/3+ self/3+ - - - - - indices/3+;
max_pool3d_with_indices_backward : grad_output/4+ self/4+ - - - - - indices/4+;
avg_pool2d : self/3+ kernel_size stride padding ceil_mode count_include_pad -;
avg_pool3d : self/4+ kernel_size stride padding ceil_mode count_include_pad -;
avg_pool2d_backward : grad_output/3+ self/3+ kernel_size stride padding ceil_mode count_include_pad -;
avg_pool3d_backward : grad_output/4+ self/4+ kernel_size stride padding ceil_mode count_include_pad -;
_adaptive_avg_pool2d : self/3+ output_size;
_adaptive_avg_pool2d_backward : grad_output/3+ self/3+;
mse_loss : self/0+ target/0+ reduction=1;
)";

constexpr std::string_view pointwise = R"(
sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh sigmoid erf
  erfc erfinv lgamma digamma neg abs sign floor ceil trunc round reciprocal isnan signbit logical_not bitwise_not relu
  hardsigmoid hardswish silu mish gelu zero : self/0+;
add sub rsub : self/0+ other=2 alpha=1;
mul div floor_divide remainder fmod maximum minimum fmax fmin atan2 copysign hypot eq ne lt le gt ge logical_and
  logical_or logical_xor bitwise_and bitwise_or bitwise_xor : self=2 other=2;
pow : self=2 exponent=2;
addcmul addcdiv : self/0+ tensor1/0+ tensor2/0+ value=1;
lerp : self/0+ end/0+ weight=2;
clamp : self/0+ min=2 max=2;
clamp_min : self/0+ min=2;
clamp_max : self/0+ max=2;
where : condition/0+ self=2 other=2;
masked_fill : self/0+ mask/0+ value=2;
fill : self/0+ value=2;
threshold : self/0+ threshold=2 value=2;
leaky_relu : self/0+ negative_slope=2;
hardtanh : self/0+ min_val=0 max_val=2;
elu : self/0+ alpha=1 scale=1 input_scale=1;
softplus : self/0+ beta=1 threshold=2;
threshold_backward : grad_output/0+ self/0+ threshold=2;
sigmoid_backward tanh_backward : grad_output/0+ output/0+;
silu_backward gelu_backward : grad_output/0+ self/0+;
native_dropout : input/0+ p=0.5 train=1 > 2;
native_dropout_backward : grad_output/0+ mask/0+ scale=2;
mse_loss_backward : grad_output/0+ self/0+ target/0+ -;
tril triu : self/2+ diagonal;
_fused_adam _fused_adamw > adam : self grads exp_avgs exp_avg_sqs - - - - - - - - - - found_inf;
_fused_sgd > sgd : self grads - - - - - - - - - found_inf;
)";

constexpr std::string_view layouts = R"(
copy : self/0+ src/0+ -;
cat : tensors dim;
flip : self/0+ dims;
)";

constexpr std::string_view others = R"(
embedding : weight/2 indices/0+ - - -;
embedding_dense_backward : grad_output/1+ indices/0+ num_weights padding_idx=-1 scale_grad_by_freq=0;
index_select gather : self/1+ dim index/0+;
scatter_add : self/1+ dim index/1+ src/1+;
index_add : self/1+ dim index/0+ source/1+ alpha=1;
index_copy : self/1+ dim index/0+ source/1+;
topk : self/1+ k dim largest=1 - > 2;
upsample_nearest2d : self/4 output_size - -;
upsample_bilinear2d upsample_bicubic2d : self/4 output_size align_corners - -;
uniform normal bernoulli exponential random > uniform : self/0+;
)";

constexpr std::string_view workless = R"(
alias as_strided chunk conj contiguous detach diagonal expand expand_as flatten lift_fresh movedim narrow numpy_T mT
permute real reshape _reshape_alias reshape_as resolve_conj resolve_neg select slice split split_with_sizes squeeze
swapaxes t transpose unbind unflatten unfold unsafe_chunk unsafe_split unsqueeze _unsafe_view view view_as view_as_real
view_as_complex broadcast_to broadcast_tensors empty empty_like empty_strided new_empty new_empty_strided resize
resize_as set item _local_scalar_dense is_nonzero is_same_size is_pinned result_type size stride record_stream
cudnn_is_acceptable _has_compatible_shallow_copy_type _fused_sdp_choice to _to_copy type_as clone dropout linear matmul
einsum conv1d conv2d conv3d layer_norm batch_norm _batch_norm_impl_index scaled_dot_product_attention softmax
log_softmax zeros zeros_like ones ones_like full stack group_norm instance_norm max_pool2d conv_transpose2d square
)";

Parameter parameter_of(std::string_view word) {
  if (word == "-") return {};
  word.remove_prefix(word.find('~') + 1);
  const bool has_stand_in = word.find('=') != std::string_view::npos;
  Parameter parameter{take_until(word, "=/")};
  if (has_stand_in) {
    parameter.stand_in = word;
  } else if (!word.empty()) {
    parameter.least_rank = word[0] - '0';
    if (!word.ends_with('+')) parameter.greatest_rank = word[0] - '0';
  }
  return parameter;
}

std::map<std::string_view, std::vector<Schema>> read_schemas() {
  using enum OperatorKind;
  std::map<std::string_view, std::vector<Schema>> schemas;
  for (auto [table, kind] : {std::pair(contractions, Contraction), std::pair(reductions, Reduction),
                             std::pair(pointwise, Pointwise), std::pair(layouts, Layout), std::pair(others, Other)}) {
    while (!table.empty()) {
      std::string_view right = take_until(table, ";");
      std::string_view left = take_until(right, ":");
      Schema schema{.kind = kind};
      for (const auto word : words_of(take_until(right, ">"))) schema.parameters.push_back(parameter_of(word));
      if (!right.empty()) schema.results = right.back() - '0';
      for (const auto name : words_of(take_until(left, ">"))) {
        schema.target = left.empty() ? name : words_of(left)[0];
        schemas[name].push_back(schema);
      }
    }
  }
  return schemas;
}

}  // namespace

OperatorName::OperatorName(std::string_view recorded) {
  const auto drop = [&](std::string_view prefix) {
    const bool has = recorded.starts_with(prefix);
    if (has) recorded.remove_prefix(prefix.size());
    return has;
  };
  if (!drop("aten::")) return;
  is_for_each = drop("_foreach_");
  is_in_place = recorded.ends_with('_') && !recorded.ends_with("__");
  stem = recorded.substr(0, recorded.size() - (is_in_place ? 1 : 0));
}

const Schema* find_schema(const OperatorName& name, int arguments) {
  static const auto schemas = read_schemas();
  const auto found = schemas.find(name.stem);
  if (found == schemas.end()) return nullptr;
  // Other forms of the random operators have other arguments.
  if (found->second[0].target == "uniform" && !name.is_in_place) return nullptr;
  // In place, these only write their zeros.
  if (name.stem.starts_with("tri") && name.is_in_place) return nullptr;
  // Later versions of PyTorch add arguments at the end.
  const Schema* schema = &found->second.back();
  for (auto each = found->second.rbegin(); each != found->second.rend() && !name.is_for_each; ++each) {
    if (length(each->parameters) <= arguments) schema = &*each;
  }
  return schema->target == "-" ? nullptr : schema;
}

bool does_no_work(const OperatorName& name) {
  static const std::vector<std::string_view> words = words_of(workless);
  return std::ranges::count(words, name.stem) > 0;
}

}  // namespace solbound::recorded
