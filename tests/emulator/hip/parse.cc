// From an instruction's bytes to its text, and from that to an action.
#include <dlfcn.h>

#include <mutex>

#include "wave.h"

namespace {

// Older versions of LLVM fail on RDNA 3.
template <class Result, class... Arguments>
Result llvm(const char* name, Arguments... arguments) {
  static void* library = dlopen("libLLVM.so.22.1", RTLD_LAZY | RTLD_LOCAL);
  if (!library) throw Fault("LLVM 22 is needed to disassemble; on Debian, install libllvm22");
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(library, name))(arguments...);
}

void* disassembler(bool is_rdna, bool is_wave32) {
  static std::map<std::pair<bool, bool>, void*> made;
  void*& found = made[{is_rdna, is_wave32}];
  if (found) return found;
  for (auto part : {"LLVMInitializeAMDGPUTargetInfo", "LLVMInitializeAMDGPUTargetMC", "LLVMInitializeAMDGPUDisassembler"})
    llvm<void>(part);
  return found = llvm<void*>("LLVMCreateDisasmCPUFeatures", "amdgcn-amd-amdhsa", is_rdna ? "gfx1100" : "gfx942",
                             is_wave32 ? "+wavefrontsize32" : "+wavefrontsize64", nullptr, 0, nullptr, nullptr);
}

bool unwrap(std::string& text, const std::string& before, const std::string& after) {
  if (text.size() <= before.size() + after.size() || !text.starts_with(before) || !text.ends_with(after)) return false;
  return text = text.substr(before.size(), text.size() - before.size() - after.size()), true;
}

void check_all_taken(const Statement& s) {
  if (!s.modifiers.empty()) throw Fault("its modifier " + s.modifiers.begin()->first);
}

Action action_of(const std::string& text, Kernel& kernel) {
  auto parsed = [&](const std::string& part) { return Statement::parse(part, kernel.is_rdna, &kernel.narrowest_shared_access); };
  if (size_t joint = text.find(" :: "); joint != text.npos) {
    Statement first = parsed(text.substr(0, joint)), second = parsed(text.substr(joint + 4));
    return decode_dual(first, second);
  }
  Statement s = parsed(text);
  for (auto decoder : {decode_memory, decode_scalar, decode_across_lanes, decode_matrix, decode_vector})
    if (Action action = decoder(s)) return check_all_taken(s), action;
  throw Fault("its opcode");
}

}  // namespace

void Kernel::decode() {
  if (!code.empty()) return;
  std::vector<Instruction> found(code_bytes / 4);
  void* context = disassembler(is_rdna, field<uint16_t>(56) >> 10 & 1);
  for (size_t at = 0; at < code_bytes; at += found[at / 4].bytes) {
    char text[256];
    int bytes = llvm<size_t>("LLVMDisasmInstruction", context, entry + at, code_bytes - at, at, +text, sizeof text);
    if (!bytes) throw Fault("LLVM cannot decode the instruction at " + std::to_string(at));
    std::string line = text + std::strspn(text, " \t");
    try {
      found[at / 4] = {action_of(line, *this), bytes, line};
    } catch (const std::exception& error) {
      throw Fault("`" + line + "` is not emulated: " + error.what());
    }
  }
  code = std::move(found);
}

// Operands end in commas, but for the last. Brackets may hold both commas and spaces.
Statement Statement::parse(const std::string& text, bool is_rdna, int* narrowest_shared_access) {
  Statement s{.is_rdna = is_rdna, .narrowest_shared_access = narrowest_shared_access};
  std::string word;
  int depth = 0;
  bool expects_operand = true;
  for (char letter : text + ' ') {
    depth += (letter == '[' || letter == '(') - (letter == ']' || letter == ')');
    if (letter != ' ' || depth) {
      word += letter;
      continue;
    }
    if (word.empty()) continue;
    bool goes_on = word.ends_with(',');
    size_t colon = word.find(':');
    if (s.opcode.empty()) s.opcode = word, goes_on = true;
    else if (expects_operand) s.operands.push_back(word.substr(0, word.size() - goes_on));
    else s.modifiers[word.substr(0, colon)] = colon == word.npos ? "" : word.substr(colon + 1);
    expects_operand = goes_on, word.clear();
  }
  return s;
}

std::optional<std::string> Statement::take(const std::string& modifier) {
  auto found = modifiers.extract(modifier);
  return found ? std::optional(found.mapped()) : std::nullopt;
}

int64_t Statement::take_number(const std::string& modifier, int64_t otherwise) {
  auto text = take(modifier);
  return text ? std::stoll(*text, nullptr, 0) : otherwise;
}

std::vector<int> Statement::take_list(const std::string& modifier, int otherwise) {
  std::vector<int> found;
  for (char letter : take(modifier).value_or(""))
    if (std::isdigit(letter)) found.push_back(letter - '0');
  return found.resize(8, otherwise), found;
}

Operand Operand::parse(std::string text) {
  static const std::map<std::string, std::pair<int, int>> special = {
      {"vcc", {kVcc, 2}},   {"vcc_lo", {kVcc, 1}},   {"vcc_hi", {kVcc + 1, 1}},   {"m0", {kM0, 1}},
      {"exec", {kExec, 2}}, {"exec_lo", {kExec, 1}}, {"exec_hi", {kExec + 1, 1}}, {"null", {kNull, 2}}};
  Operand found;
  found.negates = unwrap(text, "neg(", ")") || (!std::isdigit(text.at(text[0] == '-')) && unwrap(text, "-", ""));
  found.is_absolute = unwrap(text, "|", "|");
  found.extends_sign = unwrap(text, "sext(", ")");
  unwrap(text, "lit(", ")");
  found.half = unwrap(text, "", ".l") ? 0 : unwrap(text, "", ".h") ? 1 : -1;
  int last = 0;
  if (text == "off") found.kind = kOff;
  else if (text == "scc" || text == "src_scc") found.kind = kScc;
  else if (special.contains(text)) found.kind = kScalar, std::tie(found.at, found.count) = special.at(text);
  else if (text.find('.') != text.npos) found.kind = kFloat, found.real = std::stod(text);
  else if (!std::isalpha(text[0])) found.kind = kInteger, found.integer = std::stoull(text, nullptr, 0);
  else if (std::sscanf(text.c_str(), "%*1[sva][%d:%d]", &found.at, &last) == 2 || std::sscanf(text.c_str(), "%*1[sva]%d", &found.at) == 1) {
    found.kind = text[0] == 's' ? kScalar : kVector;
    found.count = std::max(last - found.at, 0) + 1;
    found.at += text[0] == 'a' ? kFirstAccumulator : 0;
  } else throw Fault("its operand " + text);
  found.is_literal = text.starts_with("0x");
  return found;
}

uint64_t Operand::bits(int bytes, bool is_float) const {
  if (kind == kFloat)
    return bytes == 8 ? bit_cast<uint64_t>(real) : bytes == 2 && is_float ? bit_cast<uint16_t>(_Float16(real)) : bit_cast<uint32_t>(float(real));
  // An instruction has room for 32 bits of a constant. Those are the upper ones of a double.
  return bytes == 8 && is_float && is_literal && !(integer >> 32) ? integer << 32 : bytes == 8 ? integer : uint32_t(integer);
}

uint64_t Operand::uniform(const Wave& w, int bytes) const {
  if (kind != kScalar) return kind == kScc ? w.scc : bits(bytes, false);
  return at == kNull ? 0 : bytes == 8 ? w.pair(at) : w.s[at];
}
