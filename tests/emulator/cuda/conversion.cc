// `cvt`.
#include <algorithm>
#include <cmath>

#include "lanewise.h"

namespace {

double float_in(uint64_t bits, Type type) {
  if (type.kind == Type::kBrainFloat) return bit_cast<BrainFloat>(bits);
  return type.bytes == 2 ? double(bit_cast<_Float16>(bits)) : type.bytes == 4 ? bit_cast<float>(bits) : bit_cast<double>(bits);
}

template <class T>
uint64_t as_float(T value, Type type) {
  if (type.kind == Type::kBrainFloat) return BrainFloat(float(value)).bits;
  if (type.bytes == 2) return bit_cast<uint16_t>(_Float16(value));
  return type.bytes == 4 ? bit_cast<uint32_t>(float(value)) : bit_cast<uint64_t>(double(value));
}

// Floats out of range give the nearest integer in range.
uint64_t as_integer(double value, Type type) {
  bool is_signed = type.kind == Type::kSigned;
  __int128 limit = __int128(1) << (8 * type.bytes - is_signed);
  if (value != value) return 0;
  return std::clamp(__int128(std::clamp(value, -0x1p65, 0x1p65)), is_signed ? -limit : 0, limit - 1);
}

}  // namespace

Action decode_conversion(Statement& s) {
  if (s.opcode != "cvt") return nullptr;
  static const std::map<std::string, double (*)(double)> roundings = {
      {"", [](double x) { return x; }}, {"rni", std::nearbyint}, {"rzi", std::trunc}, {"rmi", std::floor}, {"rpi", std::ceil}};
  Type to = s.types.at(0), from = s.types.at(1);
  auto round = roundings.at(s.take_any({"rni", "rzi", "rmi", "rpi"}));
  bool saturates = to.is_float() && from.is_float() && s.take("sat");
  Register result = s.place(s.operands.at(0), to.bytes);
  // A packed result takes its high part first.
  std::vector<Register> sources;
  for (int at = 1; at <= to.pack; ++at) sources.push_back(s.place(s.operands.at(at), from.bytes));
  to.bytes /= to.pack;
  auto converted = [=](uint64_t bits) -> uint64_t {
    if (from.is_float()) {
      double value = round(float_in(bits, from));
      if (saturates) value = std::fmin(std::fmax(value, 0), 1);
      return to.is_float() ? as_float(value, to) : as_integer(value, to);
    }
    bits = extended(bits, 8 * from.bytes, from.kind == Type::kSigned);
    if (!to.is_float()) return extended(bits, 8 * to.bytes, to.kind == Type::kSigned);
    return from.kind == Type::kSigned ? as_float(int64_t(bits), to) : as_float(bits, to);
  };
  return in_float_mode(s, [=](Warp& w, Lanes lanes) {
    FOR_EACH_LANE(lane, lanes) {
      uint64_t packed = 0;
      for (Register each : sources) packed = packed << 16 | converted(w.get(each, lane));
      w.set(result, lane, packed);
    }
  });
}
