// Arithmetic on each lane's integers and bits.
#include <bit>
#include <limits>

#include "lanewise.h"

namespace {

using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;

int64_t signed24(u32 x) { return int32_t(x << 8) >> 8; }
u64 unsigned24(u32 x) { return x & 0xFFFFFF; }

template <class T>
T saturated(int64_t x) { return std::clamp<int64_t>(x, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()); }

template <class T>
void add_comparisons(Operations& all, const std::string& type) {
  all["cmp_eq_" + type] = lanewise([](T a, T b) { return a == b; });
  all["cmp_ne_" + type] = lanewise([](T a, T b) { return a != b; });
  all["cmp_lt_" + type] = lanewise([](T a, T b) { return a < b; });
  all["cmp_le_" + type] = lanewise([](T a, T b) { return a <= b; });
  all["cmp_gt_" + type] = lanewise([](T a, T b) { return a > b; });
  all["cmp_ge_" + type] = lanewise([](T a, T b) { return a >= b; });
}

template <class T>
void add_arithmetic(Operations& all, const std::string& type) {
  add_comparisons<T>(all, type);
  all["add_" + type] = lanewise([](T a, T b) { return T(a + b); });
  all["sub_" + type] = lanewise([](T a, T b) { return T(a - b); });
  all["subrev_" + type] = lanewise([](T a, T b) { return T(b - a); });
  all["add_" + type + " clamp"] = lanewise([](T a, T b) { return saturated<T>(int64_t(a) + b); });
  all["sub_" + type + " clamp"] = lanewise([](T a, T b) { return saturated<T>(int64_t(a) - b); });
  all["mul_lo_" + type] = lanewise([](T a, T b) { return T(a * b); });
  all["mad_" + type] = all["mad_legacy_" + type] = lanewise([](T a, T b, T c) { return T(a * b + c); });
  all["min_" + type] = lanewise([](T a, T b) { return std::min(a, b); });
  all["max_" + type] = lanewise([](T a, T b) { return std::max(a, b); });
  all["min3_" + type] = lanewise([](T a, T b, T c) { return std::min(std::min(a, b), c); });
  all["max3_" + type] = lanewise([](T a, T b, T c) { return std::max(std::max(a, b), c); });
  all["minmax_" + type] = lanewise([](T a, T b, T c) { return std::max(std::min(a, b), c); });
  all["maxmin_" + type] = lanewise([](T a, T b, T c) { return std::min(std::max(a, b), c); });
  all["med3_" + type] = lanewise([](T a, T b, T c) { return std::max(std::min(a, b), std::min(std::max(a, b), c)); });
}

template <class T>
void add_bits(Operations& all) {
  constexpr int kBits = 8 * sizeof(T);
  using Count = std::conditional_t<kBits == 16, u16, u32>;
  std::string bits = std::to_string(kBits);
  all["mov_b" + bits] = lanewise([](T a) { return a; });
  all["not_b" + bits] = lanewise([](T a) { return T(~a); });
  all["and_b" + bits] = lanewise([](T a, T b) { return T(a & b); });
  all["or_b" + bits] = lanewise([](T a, T b) { return T(a | b); });
  all["xor_b" + bits] = lanewise([](T a, T b) { return T(a ^ b); });
  all["cndmask_b" + bits] = lanewise([](T a, T b, bool second) { return second ? b : a; });
  all["lshlrev_b" + bits] = lanewise([](Count by, T a) { return T(a << by % kBits); });
  all["lshrrev_b" + bits] = lanewise([](Count by, T a) { return T(a >> by % kBits); });
  all["ashrrev_i" + bits] = lanewise([](Count by, std::make_signed_t<T> a) { return T(a >> by % kBits); });
}

u32 permuted_bytes(u32 high, u32 low, u32 picks) {
  u64 both = u64(high) << 32 | low;
  u32 result = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    int pick = picks >> shift & 255;
    result |= u32(pick < 8 ? both >> 8 * pick & 255 : pick < 12 ? (both >> (16 * (pick - 8) + 15) & 1) * 255 : pick == 12 ? 0 : 255) << shift;
  }
  return result;
}

template <class A, class B>
u32 dot(u32 a, u32 b, u32 sum) {
  for (size_t shift = 0; shift < 32; shift += 8 * sizeof(A)) sum += A(a >> shift) * B(b >> shift);
  return sum;
}

}  // namespace

void add_integer_operations(Operations& all) {
  add_arithmetic<u16>(all, "u16"), add_arithmetic<int16_t>(all, "i16"), add_arithmetic<u32>(all, "u32"), add_arithmetic<int32_t>(all, "i32");
  add_comparisons<u64>(all, "u64"), add_comparisons<int64_t>(all, "i64");
  add_bits<u16>(all), add_bits<u32>(all), add_bits<u64>(all);
  all["accvgpr_read_b32"] = all["accvgpr_write_b32"] = all["accvgpr_mov_b32"] = all["mov_b32"];

  // Above the result of each of these is its carry.
  all["add_co_u32"] = lanewise([](u32 a, u32 b) { return u64(a) + b; });
  all["sub_co_u32"] = lanewise([](u32 a, u32 b) { return u64(a) - b; });
  all["subrev_co_u32"] = lanewise([](u32 a, u32 b) { return u64(b) - a; });
  all["addc_co_u32"] = all["add_co_ci_u32"] = lanewise([](u32 a, u32 b, bool carry) { return u64(a) + b + carry; });
  all["subb_co_u32"] = all["sub_co_ci_u32"] = lanewise([](u32 a, u32 b, bool borrow) { return u64(a) - b - borrow; });
  all["subbrev_co_u32"] = all["subrev_co_ci_u32"] = lanewise([](u32 a, u32 b, bool borrow) { return u64(b) - a - borrow; });

  all["mul_hi_u32"] = lanewise([](u32 a, u32 b) { return u32(u64(a) * b >> 32); });
  all["mul_hi_i32"] = lanewise([](int32_t a, int32_t b) { return u32(int64_t(a) * b >> 32); });
  all["mad_u64_u32"] = lanewise([](u32 a, u32 b, u64 c) { return u64(a) * b + c; });
  all["mad_i64_i32"] = lanewise([](int32_t a, int32_t b, u64 c) { return int64_t(a) * b + c; });
  all["mad_u32_u16"] = lanewise([](u16 a, u16 b, u32 c) { return u32(a) * b + c; });
  all["mad_i32_i16"] = lanewise([](int16_t a, int16_t b, u32 c) { return a * b + c; });
  all["mul_u32_u24"] = lanewise([](u32 a, u32 b) { return u32(unsigned24(a) * unsigned24(b)); });
  all["mul_i32_i24"] = lanewise([](u32 a, u32 b) { return u32(signed24(a) * signed24(b)); });
  all["mul_hi_u32_u24"] = lanewise([](u32 a, u32 b) { return u32(unsigned24(a) * unsigned24(b) >> 32); });
  all["mul_hi_i32_i24"] = lanewise([](u32 a, u32 b) { return u32(signed24(a) * signed24(b) >> 32); });
  all["mad_u32_u24"] = lanewise([](u32 a, u32 b, u32 c) { return u32(unsigned24(a) * unsigned24(b) + c); });
  all["mad_i32_i24"] = lanewise([](u32 a, u32 b, u32 c) { return u32(signed24(a) * signed24(b) + c); });
  all["dot4_i32_i8"] = lanewise([](u32 a, u32 b, u32 c) { return dot<int8_t, int8_t>(a, b, c); });
  all["dot4_i32_iu8"] = all["dot4_u32_u8"] = lanewise([](u32 a, u32 b, u32 c) { return dot<uint8_t, uint8_t>(a, b, c); });
  all["dot2_i32_i16"] = lanewise([](u32 a, u32 b, u32 c) { return dot<int16_t, int16_t>(a, b, c); });
  all["dot2_u32_u16"] = lanewise([](u32 a, u32 b, u32 c) { return dot<u16, u16>(a, b, c); });
  all["sad_u32"] = lanewise([](u32 a, u32 b, u32 c) { return std::max(a, b) - std::min(a, b) + c; });

  all["add3_u32"] = lanewise([](u32 a, u32 b, u32 c) { return a + b + c; });
  all["xad_u32"] = lanewise([](u32 a, u32 b, u32 c) { return (a ^ b) + c; });
  all["lshl_add_u32"] = lanewise([](u32 a, u32 by, u32 c) { return (a << by % 32) + c; });
  all["lshl_add_u64"] = lanewise([](u64 a, u32 by, u64 c) { return (a << by % 8) + c; });
  all["add_lshl_u32"] = lanewise([](u32 a, u32 b, u32 by) { return (a + b) << by % 32; });
  all["lshl_or_b32"] = lanewise([](u32 a, u32 by, u32 c) { return a << by % 32 | c; });
  all["and_or_b32"] = lanewise([](u32 a, u32 b, u32 c) { return (a & b) | c; });
  all["or3_b32"] = lanewise([](u32 a, u32 b, u32 c) { return a | b | c; });
  all["xor3_b32"] = lanewise([](u32 a, u32 b, u32 c) { return a ^ b ^ c; });
  all["xnor_b32"] = lanewise([](u32 a, u32 b) { return ~(a ^ b); });
  all["bfi_b32"] = lanewise([](u32 mask, u32 a, u32 b) { return (mask & a) | (~mask & b); });
  all["bfm_b32"] = lanewise([](u32 width, u32 by) { return ((1u << width % 32) - 1) << by % 32; });
  all["bfe_u32"] = lanewise([](u32 a, u32 by, u32 width) { return a >> by % 32 & ((1u << width % 32) - 1); });
  all["bfe_i32"] = lanewise([](int32_t a, u32 by, u32 width) { return u32(width % 32 ? extended(a >> by % 32, width % 32, true) : 0); });
  all["alignbit_b32"] = lanewise([](u32 high, u32 low, u32 by) { return u32((u64(high) << 32 | low) >> by % 32); });
  all["alignbyte_b32"] = lanewise([](u32 high, u32 low, u32 by) { return u32((u64(high) << 32 | low) >> by % 4 * 8); });
  all["perm_b32"] = lanewise([](u32 high, u32 low, u32 picks) { return permuted_bytes(high, low, picks); });
  all["bcnt_u32_b32"] = lanewise([](u32 a, u32 b) { return std::popcount(a) + b; });
  all["ffbl_b32"] = all["ctz_i32_b32"] = lanewise([](u32 a) { return a ? std::countr_zero(a) : -1; });
  all["ffbh_u32"] = all["clz_i32_u32"] = lanewise([](u32 a) { return a ? std::countl_zero(a) : -1; });
  all["ffbh_i32"] = all["cls_i32"] = lanewise([](int32_t a) { return a && ~a ? std::countl_zero(u32(a < 0 ? ~a : a)) : -1; });
  all["bfrev_b32"] = lanewise([](u32 a) {
    u32 result = 0;
    for (int bit = 0; bit < 32; ++bit) result |= (a >> bit & 1) << (31 - bit);
    return result;
  });
  all["cvt_i32_i16"] = lanewise([](int16_t a) { return int32_t(a); });
  all["cvt_u32_u16"] = lanewise([](u16 a) { return u32(a); });
  all["cvt_pk_i16_i32"] = lanewise([](int32_t a, int32_t b) { return u32(u16(saturated<int16_t>(a))) | u32(saturated<int16_t>(b)) << 16; });
  all["cvt_pk_u16_u32"] = lanewise([](u32 a, u32 b) { return saturated<u16>(a) | u32(saturated<u16>(b)) << 16; });
}
