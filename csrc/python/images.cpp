// What lies under the padding, resizing and rearranging functions of nn.functional, which document it.
#include <cmath>

#include "ops/arrange.h"
#include "ops/pool.h"
#include "ops/rearrange.h"
#include "ops/resample.h"
#include "python/bind.h"

namespace pydl::python {
namespace {

using Any = const py::object&;

std::string shown(py::handle value) { return py::repr(value); }

// The position of `value` among `choices`.
int one_of(const char* op, const char* name, py::handle value, std::initializer_list<const char*> choices) {
  for (const char* const& choice : choices)
    if (PyUnicode_Check(value.ptr()) && PyUnicode_CompareWithASCIIString(value.ptr(), choice) == 0)
      return static_cast<int>(&choice - choices.begin());
  std::string listed;
  for (const char* choice : choices) listed.append(listed.empty() ? "'" : ", '").append(choice).append("'");
  fail(ErrorKind::Value, op, ": ", name, " must be one of ", listed, ", not ", shown(value));
}

// The limit keeps the product of two within int64.
int64_t integer(const char* op, const char* name, py::handle value, int64_t least) {
  int64_t number;
  PYDL_CHECK(Type, load(value, number), op, ": ", name, " must be an integer, not ", shown(value));
  PYDL_CHECK(Value, number >= least, op, ": ", name, " must be at least ", least, ", not ", number);
  PYDL_CHECK(Value, number <= INT32_MAX, op, ": ", name, " must be at most ", INT32_MAX, ", not ", number);
  return number;
}

// One integer for each of `axes` axes, from one for all or one for each.
Dims per_axis(const char* op, const char* name, Any value, int axes, int64_t least) {
  if (PyLong_Check(value.ptr()) || !py::isinstance<py::iterable>(value))
    return Dims::filled(axes, integer(op, name, value, least));
  const py::tuple values(value);
  PYDL_CHECK(Value, values.size() == 1 || std::cmp_equal(values.size(), axes), op, ": ", name,
             " must be an integer or ", axes, " of them, not ", shown(value));
  Dims numbers;
  for (int i = 0; i < axes; ++i) numbers.push_back(integer(op, name, values[values.size() > 1 ? i : 0], least));
  return numbers;
}

PatchOptions patch_options(const char* op, Any kernel, Any dilation, Any padding, Any stride) {
  return {per_axis(op, "kernel_size", kernel, 2, 1), per_axis(op, "dilation", dilation, 2, 1),
          per_axis(op, "padding", padding, 2, 0), per_axis(op, "stride", stride, 2, 1)};
}

Tensor padded(In x, Any given, Any mode, Scalar value) {
  const auto border =
      static_cast<Border>(one_of("pad", "mode", mode, {"constant", "reflect", "replicate", "circular"}));
  PYDL_CHECK(Value, border == Border::Constant || !value.as<bool>(), "pad: mode ", shown(mode), " takes no value");
  const py::tuple entries(given);
  std::vector<int64_t> amounts(entries.size());
  for (size_t i = 0; i < amounts.size(); ++i)
    PYDL_CHECK(Type, load(entries[i], amounts[i]), "pad: each amount must be an integer, not ", shown(entries[i]));
  return pad(x, amounts, border, value);
}

Tensor resized(In x, Any size, Any factors, Any mode, std::optional<bool> corners, bool recomputes, bool smooths) {
  const char* op = "interpolate";
  enum Mode { Nearest, NearestExact, Area, Linear, Bilinear, Bicubic, Trilinear };
  const int chosen =
      one_of(op, "mode", mode, {"nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic", "trilinear"});
  static constexpr struct {
    Filter filter;
    int fewest, most;
    const char* axes;
  } kModes[] = {{Filter::Nearest, 3, 5, "3 or 4 or 5"},
                {Filter::NearestExact, 3, 5, "3 or 4 or 5"},
                {Filter::None, 3, 5, "3 or 4 or 5"},
                {Filter::Linear, 3, 3, "3"},
                {Filter::Linear, 4, 4, "4"},
                {Filter::Cubic, 4, 4, "4"},
                {Filter::Linear, 5, 5, "5"}};
  auto [filter, fewest, most, axes] = kModes[chosen];
  PYDL_CHECK(Value, x.dim() >= fewest && x.dim() <= most, op, "(", std::string(py::str(mode)), "): input must have ",
             axes, " axes, but has shape ", x.sizes());
  PYDL_CHECK(Value, !smooths || chosen == Bilinear || chosen == Bicubic, op,
             ": antialias needs the mode 'bilinear' or 'bicubic', not ", shown(mode));
  PYDL_CHECK(Value, chosen >= Linear || !corners, op, ": align_corners has no meaning for mode ", shown(mode));
  PYDL_CHECK(Type, chosen < Linear || is_floating(x.dtype()), op, ": mode ", shown(mode),
             " needs floating-point input, not ", x.dtype());
  const int count = x.dim() - 2;
  Dims sizes = x.sizes().slice(2, x.dim());
  PYDL_CHECK(Value, sizes.product() > 0, op, ": input ", x.sizes(), " has no pixels");
  PYDL_CHECK(Value, size.is_none() != factors.is_none(), op, ": give either size or scale_factor");

  double steps[3];
  if (factors.is_none()) {
    sizes = per_axis(op, "size", size, count, 1);
  } else {
    const bool several = PyList_Check(factors.ptr()) || PyTuple_Check(factors.ptr());
    PYDL_CHECK(Value, !several || std::cmp_equal(py::len(factors), count), op, ": input ", x.sizes(), " needs ", count,
               " factors, not ", shown(factors));
    for (int i = 0; i < count; ++i) {
      Scalar factor;
      PYDL_CHECK(Type, load(several ? py::object(factors[py::int_(i)]) : factors, factor), op,
                 ": scale_factor must be a number or one for each axis, not ", shown(factors));
      const double length = std::floor(static_cast<double>(sizes[i]) * factor.as<double>());
      PYDL_CHECK(Value, length >= 1 && length <= INT32_MAX, op, ": scale_factor ", shown(factors), " gives input ",
                 x.sizes(), " a size of ", length);
      sizes[i] = static_cast<int64_t>(length), steps[i] = 1 / factor.as<double>();
    }
  }
  if (chosen == Area) return adaptive_avg_pool(x, count, PoolSize(sizes.begin(), sizes.end()));
  if (smooths) filter = chosen == Bilinear ? Filter::SmoothLinear : Filter::SmoothCubic;
  return interpolate(x, sizes, std::span(steps, factors.is_none() || recomputes ? 0 : count), filter,
                     corners.value_or(false));
}

Tensor sampled(In x, In grid, Any mode, Any padding, bool corners) {
  const bool nearest = one_of("grid_sample", "mode", mode, {"bilinear", "nearest"});
  const int outside = one_of("grid_sample", "padding_mode", padding, {"zeros", "border", "reflection"});
  return grid_sample(x, grid, {static_cast<GridPadding>(outside), nearest, corners, {}});
}

}  // namespace

void bind_images(py::module_& module) {
  function(module, "_pad", padded);
  function(module, "_interpolate", resized);
  function(module, "_affine_grid", affine_grid);
  function(module, "_grid_sample", sampled);
  for (const auto& [op, factor, shuffle] : {std::tuple("_pixel_shuffle", "upscale_factor", &pixel_shuffle),
                                            {"_pixel_unshuffle", "downscale_factor", &pixel_unshuffle},
                                            {"_channel_shuffle", "groups", &channel_shuffle}})
    function(module, op, [op = op + 1, factor = factor, shuffle = shuffle](In x, Any count) {
      return shuffle(x, integer(op, factor, count, 1));
    });
  function(module, "_unfold", [](In x, Any kernel, Any dilation, Any padding, Any stride) {
    return unfold_patches(x, patch_options("unfold", kernel, dilation, padding, stride));
  });
  function(module, "_fold", [](In x, Any size, Any kernel, Any dilation, Any padding, Any stride) {
    return fold_patches(x, per_axis("fold", "output_size", size, 2, 1),
                        patch_options("fold", kernel, dilation, padding, stride));
  });
}

}  // namespace pydl::python
