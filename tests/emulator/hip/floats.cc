// Arithmetic on each lane's floats. Approximate instructions round to nearest.
#include <cmath>
#include <limits>

#include "lanewise.h"

namespace {

using half = _Float16;

// Halves are computed on in double, in which a product and a sum of theirs round only once.
template <class T>
using Wide = std::conditional_t<sizeof(T) == 2, double, T>;

template <class T>
T least(T a, T b) { return a < b || b != b || (a == b && std::signbit(Wide<T>(a))) ? a : b; }
template <class T>
T greatest(T a, T b) { return a > b || b != b || (a == b && !std::signbit(Wide<T>(a))) ? a : b; }

template <class T>
bool is_subnormal(T x) { return sizeof(T) == 2 ? x != 0 && std::fabs(double(x)) < 0x1p-14 : std::fpclassify(Wide<T>(x)) == FP_SUBNORMAL; }

// In f32 the approximate instructions flush subnormal numbers, whatever the mode.
template <class T, class F>
T approximated(T x, F f) {
  auto flushed = [](T y) { return sizeof(T) == 4 && is_subnormal(y) ? T(y * 0) : y; };
  return flushed(T(f(double(flushed(x)))));
}

template <class T>
bool is_of_class(T x, uint32_t classes) {
  double wide = x;
  if (x != x) return classes & (bit_cast<uint64_t>(x) >> (sizeof(T) == 2 ? 9 : sizeof(T) == 4 ? 22 : 51) & 1 ? 2 : 1);
  int from_zero = x == 0 ? 0 : is_subnormal(x) ? 1 : std::isinf(wide) ? 3 : 2;
  return classes >> (std::signbit(wide) ? 5 - from_zero : 6 + from_zero) & 1;
}

template <class Integer>
Integer truncated(double x) {
  return x != x ? 0 : Integer(std::clamp<double>(x, std::numeric_limits<Integer>::min(), std::numeric_limits<Integer>::max()));
}

template <class T>
void add_comparisons(Operations& all, const std::string& type) {
  all["cmp_eq_" + type] = lanewise([](T a, T b) { return a == b; });
  all["cmp_lt_" + type] = lanewise([](T a, T b) { return a < b; });
  all["cmp_le_" + type] = lanewise([](T a, T b) { return a <= b; });
  all["cmp_gt_" + type] = lanewise([](T a, T b) { return a > b; });
  all["cmp_ge_" + type] = lanewise([](T a, T b) { return a >= b; });
  all["cmp_lg_" + type] = lanewise([](T a, T b) { return a < b || a > b; });
  all["cmp_o_" + type] = lanewise([](T a, T b) { return a == a && b == b; });
  all["cmp_neq_" + type] = lanewise([](T a, T b) { return !(a == b); });
  all["cmp_nlt_" + type] = lanewise([](T a, T b) { return !(a < b); });
  all["cmp_nle_" + type] = lanewise([](T a, T b) { return !(a <= b); });
  all["cmp_ngt_" + type] = lanewise([](T a, T b) { return !(a > b); });
  all["cmp_nge_" + type] = lanewise([](T a, T b) { return !(a >= b); });
  all["cmp_nlg_" + type] = lanewise([](T a, T b) { return !(a < b || a > b); });
  all["cmp_u_" + type] = lanewise([](T a, T b) { return a != a || b != b; });
  all["cmp_class_" + type] = lanewise([](T a, uint32_t classes) { return is_of_class(a, classes); });
}

template <class T>
void add_functions(Operations& all, const std::string& type) {
  using W = Wide<T>;
  using Exponent = std::conditional_t<sizeof(T) == 2, int16_t, int32_t>;
  all["floor_" + type] = lanewise([](T a) { return T(std::floor(W(a))); });
  all["ceil_" + type] = lanewise([](T a) { return T(std::ceil(W(a))); });
  all["trunc_" + type] = lanewise([](T a) { return T(std::trunc(W(a))); });
  all["rndne_" + type] = lanewise([](T a) { return T(std::nearbyint(W(a))); });
  all["fract_" + type] = lanewise([](T a) {
    T fraction = W(a) - std::floor(W(a));
    return fraction == 1 ? bit_cast<T>(bit_cast<uint64_t>(fraction) - 1) : fraction;
  });
  all["ldexp_" + type] = lanewise([](T a, Exponent by) { return T(std::ldexp(W(a), by)); });
  all["frexp_mant_" + type] = lanewise([](T a) { int exponent; return T(std::frexp(W(a), &exponent)); });
  all[(sizeof(T) == 2 ? "frexp_exp_i16_" : "frexp_exp_i32_") + type] = lanewise([](T a) {
    int exponent = 0;
    if (std::isfinite(W(a))) std::frexp(W(a), &exponent);
    return Exponent(exponent);
  });
  all["rcp_" + type] = all["rcp_iflag_" + type] = lanewise([](T a) { return approximated(a, [](double x) { return 1 / x; }); });
  all["rsq_" + type] = lanewise([](T a) { return approximated(a, [](double x) { return 1 / std::sqrt(x); }); });
  all["sqrt_" + type] = lanewise([](T a) { return approximated(a, [](double x) { return std::sqrt(x); }); });
  all["exp_" + type] = lanewise([](T a) { return approximated(a, [](double x) { return std::exp2(x); }); });
  all["log_" + type] = lanewise([](T a) { return approximated(a, [](double x) { return std::log2(x); }); });
  all["sin_" + type] = lanewise([](T turns) { return T(std::sin(2 * M_PI * double(turns))); });
  all["cos_" + type] = lanewise([](T turns) { return T(std::cos(2 * M_PI * double(turns))); });
}

template <class T>
void add_arithmetic(Operations& all, const std::string& type) {
  using W = Wide<T>;
  add_comparisons<T>(all, type), add_functions<T>(all, type);
  all["add_" + type] = lanewise([](T a, T b) { return T(a + b); });
  all["sub_" + type] = lanewise([](T a, T b) { return T(a - b); });
  all["subrev_" + type] = lanewise([](T a, T b) { return T(b - a); });
  all["mul_" + type] = lanewise([](T a, T b) { return T(a * b); });
  // The constant of `fmaak` and `fmamk` is printed in its place.
  all["fma_" + type] = all["fmaak_" + type] = all["fmamk_" + type] = all["div_fmas_" + type] =
      lanewise([](T a, T b, T c) { return T(std::fma(W(a), W(b), W(c))); });
  all["min_" + type] = lanewise([](T a, T b) { return least(a, b); });
  all["max_" + type] = lanewise([](T a, T b) { return greatest(a, b); });
  all["min3_" + type] = lanewise([](T a, T b, T c) { return least(least(a, b), c); });
  all["max3_" + type] = lanewise([](T a, T b, T c) { return greatest(greatest(a, b), c); });
  all["minmax_" + type] = lanewise([](T a, T b, T c) { return greatest(least(a, b), c); });
  all["maxmin_" + type] = lanewise([](T a, T b, T c) { return least(greatest(a, b), c); });
  all["med3_" + type] = lanewise([](T a, T b, T c) {
    return a != a || b != b || c != c ? least(least(a, b), c) : greatest(least(a, b), least(greatest(a, b), c));
  });
  // A division is a fixed sequence from `div_scale` to `div_fixup`, which rounds correctly. Only its end is modelled.
  all["div_scale_" + type] = lanewise([](T a, T, T) { return a; });
  all["div_fixup_" + type] = lanewise([](T, T divisor, T dividend) { return T(W(dividend) / W(divisor)); });
}

}  // namespace

void add_float_operations(Operations& all) {
  add_arithmetic<half>(all, "f16"), add_arithmetic<float>(all, "f32"), add_arithmetic<double>(all, "f64");
  all["mul_legacy_f32"] = all["mul_dx9_zero_f32"] = lanewise([](float a, float b) { return a == 0 || b == 0 ? 0 : a * b; });
  all["dot2_f32_f16"] = lanewise([](uint32_t a, uint32_t b, float c) {
    auto product = [&](int shift) { return double(bit_cast<half>(a >> shift)) * double(bit_cast<half>(b >> shift)); };
    return float(product(0) + product(16) + c);
  });
  all["pack_b32_f16"] = lanewise([](half low, half high) { return bit_cast<uint32_t>(low) | bit_cast<uint32_t>(high) << 16; });

  all["cvt_f32_f16"] = lanewise([](half a) { return float(a); });
  all["cvt_f16_f32"] = lanewise([](float a) { return half(a); });
  all["cvt_f32_f64"] = lanewise([](double a) { return float(a); });
  all["cvt_f64_f32"] = lanewise([](float a) { return double(a); });
  all["cvt_f16_i16"] = lanewise([](int16_t a) { return half(a); });
  all["cvt_f16_u16"] = lanewise([](uint16_t a) { return half(a); });
  all["cvt_f32_i32"] = lanewise([](int32_t a) { return float(a); });
  all["cvt_f32_u32"] = lanewise([](uint32_t a) { return float(a); });
  all["cvt_f64_i32"] = lanewise([](int32_t a) { return double(a); });
  all["cvt_f64_u32"] = lanewise([](uint32_t a) { return double(a); });
  all["cvt_f32_ubyte0"] = lanewise([](uint32_t a) { return float(a & 255); });
  all["cvt_f32_ubyte1"] = lanewise([](uint32_t a) { return float(a >> 8 & 255); });
  all["cvt_f32_ubyte2"] = lanewise([](uint32_t a) { return float(a >> 16 & 255); });
  all["cvt_f32_ubyte3"] = lanewise([](uint32_t a) { return float(a >> 24); });
  all["cvt_i16_f16"] = lanewise([](half a) { return truncated<int16_t>(a); });
  all["cvt_u16_f16"] = lanewise([](half a) { return truncated<uint16_t>(a); });
  all["cvt_i32_f32"] = lanewise([](float a) { return truncated<int32_t>(a); });
  all["cvt_u32_f32"] = lanewise([](float a) { return truncated<uint32_t>(a); });
  all["cvt_i32_f64"] = lanewise([](double a) { return truncated<int32_t>(a); });
  all["cvt_u32_f64"] = lanewise([](double a) { return truncated<uint32_t>(a); });
  all["cvt_flr_i32_f32"] = all["cvt_floor_i32_f32"] = lanewise([](float a) { return truncated<int32_t>(std::floor(a)); });
}
