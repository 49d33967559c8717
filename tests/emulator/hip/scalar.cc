// Instructions that a wave executes once for all its lanes: scalar arithmetic and control flow.
#include <bit>
#include <regex>

#include "wave.h"

namespace {

// Operands come extended to 64 bits, with their sign if the type has one.
using Function = uint64_t (*)(uint64_t a, uint64_t b, uint64_t old, int bits, bool& scc);
#define IS(result) [](uint64_t a, uint64_t b, uint64_t old, int bits, bool& scc) -> uint64_t { return result; }

uint64_t tested(uint64_t value, int bits, bool& scc) { return scc = extended(value, bits, false), value; }
uint64_t carrying(uint64_t value, bool& scc) { return scc = value >> 32, value; }
uint64_t overflowing(uint64_t value, bool& scc) { return scc = int64_t(value) != int32_t(value), value; }
uint64_t field(uint64_t value, uint64_t where, int bits, bool is_signed) {
  int width = std::min<int>(where >> 16 & 127, 64), offset = where % bits;
  return width ? extended(is_signed ? int64_t(value) >> offset : value >> offset, width, is_signed) : 0;
}
uint64_t reversed(uint64_t value, int bits) {
  uint64_t result = 0;
  while (bits--) result = result << 1 | (value & 1), value >>= 1;
  return result;
}

// By their names, with or without the type.
const std::map<std::string, Function> kFunctions = {
    {"mov", IS(a)},
    {"cmov", IS(scc ? a : old)},
    {"cselect", IS(scc ? a : b)},
    {"add_u32", IS(carrying(a + b, scc))},
    {"addc_u32", IS(carrying(a + b + scc, scc))},
    {"sub_u32", IS(carrying(a - b, scc))},
    {"subb_u32", IS(carrying(a - b - scc, scc))},
    {"add_i32", IS(overflowing(a + b, scc))},
    {"sub_i32", IS(overflowing(a - b, scc))},
    {"lshl1_add", IS(carrying((a << 1) + b, scc))},
    {"lshl2_add", IS(carrying((a << 2) + b, scc))},
    {"lshl3_add", IS(carrying((a << 3) + b, scc))},
    {"lshl4_add", IS(carrying((a << 4) + b, scc))},
    {"mul", IS(a * b)},
    {"mul_hi", IS(a * b >> 32)},
    {"min", IS((scc = int64_t(a) < int64_t(b)) ? a : b)},
    {"max", IS((scc = int64_t(a) > int64_t(b)) ? a : b)},
    {"abs", IS(tested(std::abs(int64_t(a)), bits, scc))},
    {"absdiff", IS(tested(std::abs(int64_t(int32_t(a - b))), bits, scc))},
    {"and", IS(tested(a & b, bits, scc))},
    {"or", IS(tested(a | b, bits, scc))},
    {"xor", IS(tested(a ^ b, bits, scc))},
    {"nand", IS(tested(~(a & b), bits, scc))},
    {"nor", IS(tested(~(a | b), bits, scc))},
    {"xnor", IS(tested(~(a ^ b), bits, scc))},
    {"andn2", IS(tested(a & ~b, bits, scc))},
    {"orn2", IS(tested(a | ~b, bits, scc))},
    {"not", IS(tested(~a, bits, scc))},
    {"lshl", IS(tested(a << b % bits, bits, scc))},
    {"lshr", IS(tested(a >> b % bits, bits, scc))},
    {"ashr", IS(tested(int64_t(a) >> b % bits, bits, scc))},
    {"bfe_u32", IS(tested(field(a, b, bits, false), bits, scc))},
    {"bfe_u64", IS(tested(field(a, b, bits, false), bits, scc))},
    {"bfe", IS(tested(field(a, b, bits, true), bits, scc))},
    {"bfm", IS(((1ull << a % bits) - 1) << b % bits)},
    {"brev", IS(reversed(a, bits))},
    {"bitset0", IS(old & ~(1ull << a % bits))},
    {"bitset1", IS(old | 1ull << a % bits)},
    {"bcnt1_i32", IS(tested(std::popcount(a), bits, scc))},
    {"ff1_i32", IS(a ? std::countr_zero(a) : -1)},
    {"flbit_i32_b32", IS(a ? std::countl_zero(uint32_t(a)) : -1)},
    {"flbit_i32_b64", IS(a ? std::countl_zero(a) : -1)},
    {"flbit_i32", IS(a + 1 > 1 ? std::countl_zero(uint32_t(int64_t(a) < 0 ? ~a : a)) : -1)},
    {"sext_i32_i8", IS(int8_t(a))},
    {"sext_i32_i16", IS(int16_t(a))},
    {"pack_ll_b32", IS((a & 0xFFFF) | b << 16)},
    {"pack_lh_b32", IS((a & 0xFFFF) | (b & 0xFFFF0000))},
    {"pack_hl_b32", IS(a >> 16 | b << 16)},
    {"pack_hh_b32", IS(a >> 16 | (b & 0xFFFF0000))},
    // Sign-extended values of 32 bits compare alike either way.
    {"cmp_eq", IS(scc = a == b)},
    {"cmp_lg", IS(scc = a != b)},
    {"cmp_lt", IS(scc = int64_t(a) < int64_t(b))},
    {"cmp_le", IS(scc = int64_t(a) <= int64_t(b))},
    {"cmp_gt", IS(scc = int64_t(a) > int64_t(b))},
    {"cmp_ge", IS(scc = int64_t(a) >= int64_t(b))},
    {"bitcmp0", IS(scc = !(a >> b % bits & 1))},
    {"bitcmp1", IS(scc = a >> b % bits & 1)},
};

// RDNA's names for the same instructions.
std::string as_on_cdna(std::string name) {
  for (auto [theirs, ours] : {std::pair{"_not1", "n2"}, {"ctz", "ff1"}, {"clz_i32_u", "flbit_i32_b"}, {"cls", "flbit"}})
    if (size_t at = name.find(theirs); at != name.npos) name.replace(at, std::strlen(theirs), ours);
  return name;
}

Action branch(Statement& s, bool (*is_taken)(const Wave&)) {
  return [=, distance = 4 * int16_t(s.operand(0).integer)](Wave& w) { w.pc += is_taken(w) ? distance : 0; };
}

Action control(Statement& s) {
  static const std::regex timing("s_(nop|waitcnt.*|delay_alu|clause|setprio|sleep|set_inst_prefetch_distance|code_end|dcache_inv)");
  const std::string& name = s.opcode;
  bool frees_registers = name == "s_sendmsg" && s.operands.at(0).find("DEALLOC_VGPRS") != name.npos;
  if (std::regex_match(name, timing) || frees_registers) return s.modifiers.clear(), [](Wave&) {};
  if (name == "s_endpgm") return [](Wave& w) { w.state = Wave::kEnded; };
  if (name == "s_barrier") return [](Wave& w) { w.state = Wave::kAtBarrier; };
  if (name == "s_trap") return [](Wave&) { throw Fault("a trap"); };
  if (name == "s_branch") return branch(s, [](const Wave&) { return true; });
  if (name == "s_cbranch_scc0") return branch(s, [](const Wave& w) { return !w.scc; });
  if (name == "s_cbranch_scc1") return branch(s, [](const Wave& w) { return w.scc; });
  if (name == "s_cbranch_vccz") return branch(s, [](const Wave& w) { return !w.mask(kVcc); });
  if (name == "s_cbranch_vccnz") return branch(s, [](const Wave& w) { return w.mask(kVcc) != 0; });
  if (name == "s_cbranch_execz") return branch(s, [](const Wave& w) { return !w.exec(); });
  if (name == "s_cbranch_execnz") return branch(s, [](const Wave& w) { return w.exec() != 0; });
  if (name == "s_set_gpr_idx_off") return [](Wave& w) { w.source_index = w.result_index = 0; };
  if (name == "s_set_gpr_idx_on" && (s.operands.at(1) == "gpr_idx(SRC0)" || s.operands[1] == "gpr_idx(DST)"))
    return [index = s.operand(0), is_of_result = s.operands[1] == "gpr_idx(DST)"](Wave& w) {
      (is_of_result ? w.result_index : w.source_index) = index.uniform(w, 4) & 255;
    };
  if (name == "s_getpc_b64") return [at = s.operand(0).at](Wave& w) { std::memcpy(&w.s[at], &w.pc, 8); };
  if (name == "s_setpc_b64") return [at = s.operand(0).at](Wave& w) { w.pc = w.pair(at); };
  return nullptr;
}

}  // namespace

Action decode_scalar(Statement& s) {
  if (!s.opcode.starts_with("s_")) return nullptr;
  if (Action action = control(s)) return action;
  std::string name = as_on_cdna(s.opcode.substr(2));
  auto drop = [&](const std::string& part, size_t kept = 0) {
    size_t at = name.find(part);
    return at != name.npos && (name.erase(at + kept, part.size() - kept), true);
  };
  bool saves_exec = drop("_saveexec"), is_short = drop("movk", 3) || drop("cmpk", 3), is_in_place = drop("addk", 3) || drop("mulk", 3);
  std::string type = name.substr(name.rfind('_') + 1);
  auto found = kFunctions.contains(name) ? kFunctions.find(name) : kFunctions.find(name.substr(0, name.rfind('_')));
  if (found == kFunctions.end() || type[0] == 'f') return nullptr;

  int bits = type.ends_with("64") ? 64 : 32, first = name.find("cmp") != name.npos || is_in_place ? 0 : 1;
  bool is_signed = type[0] == 'i', has_result = first || is_in_place;
  Operand result = s.operand(0), a = s.operand(first), b = s.operand(s.operands.size() - 1);
  if (is_short || is_in_place) (first ? a : b).integer = extended(b.integer, 16, is_signed);
  if (saves_exec) b = Operand::parse("exec");
  int result_bytes = result.at == kNull ? 0 : 4 * result.count;
  return [=, function = found->second](Wave& w) {
    auto value = [&](const Operand& operand) { return extended(operand.uniform(w, bits / 8), bits, is_signed); };
    uint64_t second = value(b), computed = function(value(a), second, value(result), bits, w.scc);
    if (saves_exec) std::memcpy(&w.s[kExec], &computed, bits / 8), computed = second;
    if (has_result) std::memcpy(&w.s[result.at], &computed, result_bytes);
  };
}
