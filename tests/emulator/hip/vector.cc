// The encodings of vector instructions: which bits each lane reads and writes, and what is done to them on the way.
#include <regex>

#include "lanewise.h"

namespace {

union Values {
  alignas(64) uint32_t words[kMaxLanes];
  uint64_t wide[kMaxLanes];
};

// A part of a register.
struct Field {
  int shift = 0, bits = 32;

  static Field of_half(int half) { return {16 * half, 16}; }
  static Field named(const std::string& name) {
    return name == "DWORD" ? Field{} : name.starts_with("WORD") ? of_half(name.back() - '0') : Field{8 * (name.back() - '0'), 8};
  }
  uint32_t mask() const { return ~0u >> (32 - bits) << shift; }
};

#define FOR_ALL_LANES(lane) for (int lane = 0; lane < kMaxLanes; ++lane)

struct Source {
  Operand operand;
  Type type;
  Field field;
  bool widens_half = false;

  const void* read(const Wave& w, Values& room) const {
    if (type.bytes == 8) return read_wide(w, room.wide);
    const uint32_t* words = operand.kind == Operand::kVector ? w.v[operand.at] : room.words;
    if (!type.bytes) {
      Lanes truths = operand.uniform(w, w.width / 8);
      FOR_ALL_LANES(lane) room.words[lane] = truths >> lane & 1;
    } else if (operand.kind != Operand::kVector) {
      std::fill_n(room.words, kMaxLanes, uint32_t(uniform(w)));
    }
    auto change = [&](auto f) {
      FOR_ALL_LANES(lane) room.words[lane] = f(words[lane]);
      words = room.words;
    };
    int left = 32 - field.bits - field.shift, right = 32 - field.bits;
    if (right && operand.extends_sign) change([=](uint32_t x) { return int32_t(x << left) >> right; });
    else if (right) change([=](uint32_t x) { return x << left >> right; });
    if (widens_half) change([](uint32_t x) { return bit_cast<uint32_t>(float(bit_cast<_Float16>(x))); });
    if (operand.negates || operand.is_absolute) change([this](uint32_t x) { return signed_as_asked(x); });
    return words;
  }

  const void* read_wide(const Wave& w, uint64_t* wide) const {
    if (operand.kind != Operand::kVector) return std::fill_n(wide, kMaxLanes, signed_as_asked(uniform(w))), wide;
    FOR_ALL_LANES(lane) wide[lane] = signed_as_asked(w.v[operand.at][lane] | uint64_t(w.v[operand.at + 1][lane]) << 32);
    return wide;
  }

  uint64_t uniform(const Wave& w) const {
    bool is_constant = operand.kind == Operand::kFloat || operand.kind == Operand::kInteger;
    return is_constant ? operand.bits(widens_half ? 2 : type.bytes, type.is_float) : operand.uniform(w, type.bytes);
  }

  uint64_t signed_as_asked(uint64_t bits) const {
    uint64_t sign = 1ull << (8 * type.bytes - 1);
    return (bits & ~(operand.is_absolute * sign)) ^ operand.negates * sign;
  }
};

struct Destination {
  Operand operand;
  Type type;
  Field field;
  enum { kZeros, kSign, kKept } rest = kZeros;  // Of the register, beside the field.
  std::optional<Operand> carry;
  bool has_carry_in_result = false, clamps = false, narrows = false;

  void write(Wave& w, Values& values, Lanes lanes) const {
    auto write_mask = [&](int at, auto is_true) {
      Lanes truths = 0;
      FOR_ALL_LANES(lane) truths |= Lanes(is_true(lane)) << lane;
      w.set_mask(at, truths & lanes);
    };
    if (!type.bytes) return write_mask(operand.at, [&](int lane) { return values.words[lane] & 1; });
    if (carry) write_mask(carry->at, [&](int lane) { return has_carry_in_result && values.wide[lane] >> 32 & 1; });
    if (type.bytes == 8) {
      for (int word = 0; word < operand.count; ++word) merge(w.v[operand.at + word], lanes, [&](int lane) { return uint32_t(values.wide[lane] >> 32 * word); });
      return;
    }
    if (clamps) type.bytes == 2 ? clamp<_Float16>(values) : clamp<float>(values);
    if (narrows) FOR_ALL_LANES(lane) values.words[lane] = bit_cast<uint32_t>(_Float16(bit_cast<float>(values.words[lane])));
    uint32_t *to = w.v[operand.at], mask = field.mask(), kept = rest == kKept ? ~mask : 0;
    int left = 32 - field.bits, shift = field.shift;
    if (rest == kSign) merge(to, lanes, [&](int lane) { return uint32_t(int32_t(values.words[lane] << left) >> (left - shift)); });
    else merge(to, lanes, [&](int lane) { return (values.words[lane] << shift & mask) | (to[lane] & kept); });
  }

  static void merge(uint32_t* to, Lanes lanes, auto value_of) {
    for (int first = 0; first < kMaxLanes && lanes >> first; first += 32) {
      uint32_t active = lanes >> first;
      for (int lane = 0; lane < 32; ++lane) {
        uint32_t value = value_of(first + lane);
        to[first + lane] = active >> lane & 1 ? value : to[first + lane];
      }
    }
  }

  // NaN becomes 0.
  template <class T>
  static void clamp(Values& values) {
    for (uint32_t& word : values.words) word = bit_cast<uint32_t>(bit_cast<T>(word) > 0 ? std::min(bit_cast<T>(word), T(1)) : T(0));
  }
};

// An instruction has one, or two that read all their operands before either writes.
struct Step {
  const Operation* operation;
  std::vector<Source> sources;
  Destination destination;
  std::optional<LanePermutation> permutation;
  int multiply_adds = 0;

  Lanes compute(Wave& w, Values& result) const {
    Values rooms[3], permuted;
    const void* from[3];
    for (size_t number = 0; number < sources.size(); ++number) from[number] = sources[number].read(w, rooms[number]);
    Lanes lanes = w.exec();
    if (permutation) lanes = permutation->apply(w, static_cast<const uint32_t*>(from[0]), permuted.words), from[0] = &permuted;
    operation->compute(&result, from);
    if (w.counters) w.counters->multiply_adds += multiply_adds * __builtin_popcountll(lanes);
    return lanes;
  }
};

Action together(std::vector<Step> steps) {
  return [steps = std::move(steps)](Wave& w) {
    Values results[2];
    Lanes lanes[2];
    for (size_t number = 0; number < steps.size(); ++number) lanes[number] = steps[number].compute(w, results[number]);
    for (size_t number = 0; number < steps.size(); ++number) steps[number].destination.write(w, results[number], lanes[number]);
  };
}

const Operation* operation_named(const std::string& name) {
  static const Operations all = [] {
    Operations found;
    return add_integer_operations(found), add_float_operations(found), found;
  }();
  return all.contains(name) ? &all.at(name) : nullptr;
}

bool replace(std::string& text, const std::string& part, const std::string& by) {
  size_t at = text.find(part);
  return at != text.npos && (text.replace(at, part.size(), by), true);
}

// With whole registers, or the halves that the operands name. Some opcodes leave an operand out.
Step plain_step(Statement& s, std::string name) {
  replace(name, "_nc_", "_");
  if (replace(name, "fmac_", "fma_") || replace(name, "dot2c_", "dot2_") || replace(name, "dot4c_", "dot4_") || replace(name, "dot2acc_", "dot2_"))
    s.operands.push_back(s.operands.at(0));
  if (replace(name, "cmpx_", "cmp_")) s.operands.insert(s.operands.begin(), s.is_rdna ? "exec" : throw Fault("its two results"));
  if (name == "cndmask_b32" && s.operands.size() == 3) s.operands.push_back("vcc");
  if (name == "dot4_i32_iu8" && s.modifiers["neg_lo"] == "[1,1,0]") s.take("neg_lo"), name = "dot4_i32_i8";
  const Operation* operation = operation_named(name);
  if (operation && !operation->result.is_float && s.take("clamp")) operation = operation_named(name + " clamp");
  if (!operation) throw Fault("its opcode");

  size_t first = s.operands.size() - operation->sources.size();
  if (first != 1 && first != 2) throw Fault("its number of operands");
  Step step{operation, {}, {s.operand(0), operation->result}};
  for (Type type : operation->sources) {
    Operand operand = s.operand(first + step.sources.size());
    step.sources.push_back({operand, type, operand.half == 1 ? Field::of_half(1) : Field{}});
  }
  Destination& to = step.destination;
  if (first == 2) to.carry = s.operand(1), to.has_carry_in_result = name.find("_co_") != name.npos;
  to.clamps = operation->result.bytes <= 4 && s.take("clamp");
  // On CDNA, only the instructions that can choose a half leave the other one alone.
  static const std::regex chooses_a_half("(fma|mad|div_fixup|min3|max3|med3)_[fiu]16|(add|sub)_i16");
  if (to.type.bytes == 2) {
    to.field = Field::of_half(to.operand.half == 1);
    to.rest = s.is_rdna || std::regex_match(name, chooses_a_half) ? to.kKept : to.kZeros;
  }
  step.multiply_adds = name.starts_with("dot") ? name[3] - '0' : name.starts_with("fma");
  return step;
}

void take_halves(Statement& s, Step& step) {
  std::vector<int> is_high = s.take_list("op_sel", 0);
  for (size_t number = 0; number < step.sources.size(); ++number)
    if (is_high[number]) step.sources[number].field = Field::of_half(1);
  if (is_high[step.sources.size()]) step.destination.field = Field::of_half(1), step.destination.rest = Destination::kKept;
}

void take_fields(Statement& s, Step& step) {
  for (size_t number = 0; number < step.sources.size(); ++number)
    if (auto name = s.take("src" + std::to_string(number) + "_sel")) step.sources[number].field = Field::named(*name);
  Destination& to = step.destination;
  if (auto name = s.take("dst_sel")) to.field = Field::named(*name);
  std::string rest = s.take("dst_unused").value_or("");
  to.rest = rest == "UNUSED_PRESERVE" ? to.kKept : rest == "UNUSED_SEXT" ? to.kSign : to.kZeros;
}

// Two halves of one register, or two registers of f32. `pk_mov_b32` takes one from each of its operands.
Action packed(Statement& s, const std::string& name) {
  Step whole = plain_step(s, name == "mov_b32" ? "or_b32" : name);
  std::vector<Step> steps;
  for (int half : {0, 1}) {
    Step& step = steps.emplace_back(whole);
    std::vector<int> is_high = s.take_list(half ? "op_sel_hi" : "op_sel", half), negates = s.take_list(half ? "neg_hi" : "neg_lo", 0);
    for (size_t number = 0; number < step.sources.size(); ++number) {
      auto& [operand, type, field, _] = step.sources[number];
      operand.negates = negates[number];
      if (type.bytes == 2) field = Field::of_half(is_high[number]);
      else if (is_high[number] && operand.count == 2) ++operand.at;
      else if (is_high[number]) operand.integer >>= operand.is_literal ? 63 : 32, operand.real = 0;
    }
    Destination& to = step.destination;
    if (to.type.bytes == 2) to.field = Field::of_half(half), to.rest = to.kKept;
    else to.operand.at += half;
  }
  if (name == "mov_b32") {
    steps[1].sources = {steps[0].sources[1]}, steps[0].sources.pop_back();
    steps[0].operation = steps[1].operation = operation_named(name);
  }
  return together(steps);
}

// An `fma` in f32, of which each operand may be either half of a register.
Action mixed(Statement& s, const std::string& name) {
  Step step = plain_step(s, "fma_f32");
  std::vector<int> is_high = s.take_list("op_sel", 0), is_half = s.take_list("op_sel_hi", 0);
  for (int number = 0; number < 3; ++number)
    if (is_half[number]) step.sources[number].field = Field::of_half(is_high[number]), step.sources[number].widens_half = true;
  Destination& to = step.destination;
  if (name.ends_with("f16")) to.narrows = true, to.field = Field::of_half(name == "fma_mixhi_f16"), to.rest = to.kKept;
  return together({step});
}

}  // namespace

Action decode_vector(Statement& s) {
  static const std::regex form("v_(.*?)(_e32|_e64)?(_sdwa|_dpp)?");
  std::smatch parts;
  if (!std::regex_match(s.opcode, parts, form)) return nullptr;
  std::string name = parts[1];
  if (name == "nop") return [](Wave&) {};
  if (name.starts_with("pk_")) return packed(s, name.substr(3));
  if (name.starts_with("fma_mix")) return mixed(s, name);
  if (name.starts_with("swap_b")) {
    Statement back = s;
    std::swap(back.operands.at(0), back.operands.at(1));
    return replace(name, "swap", "mov"), together({plain_step(s, name), plain_step(back, name)});
  }
  Step step = plain_step(s, name);
  take_halves(s, step);
  if (parts[3] == "_sdwa") take_fields(s, step);
  if (parts[3] == "_dpp") step.permutation = LanePermutation::take(s);
  return together({step});
}

Action decode_dual(Statement& first, Statement& second) {
  auto step = [](Statement& s) { return plain_step(s, s.opcode.substr(std::strlen("v_dual_"))); };
  return together({step(first), step(second)});
}
