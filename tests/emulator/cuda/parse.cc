// Text to functions.
#include <algorithm>
#include <sstream>

#include "ptx.h"

namespace {

using Words = std::vector<std::string>;

std::string trimmed(const std::string& text) {
  size_t first = text.find_first_not_of(" \t\n"), last = text.find_last_not_of(" \t\n");
  return first == std::string::npos ? "" : text.substr(first, last - first + 1);
}

// Not inside braces.
Words split(const std::string& text, const std::string& separators) {
  Words words(1);
  int depth = 0;
  for (char each : text) {
    depth += (each == '{') - (each == '}');
    if (depth || separators.find(each) == std::string::npos) words.back() += each;
    else words.emplace_back();
  }
  std::transform(words.begin(), words.end(), words.begin(), trimmed);
  std::erase(words, "");
  return words;
}

std::string inside_brackets(const std::string& text) { return text.substr(1, text.size() - 2); }

uint64_t number(const std::string& text) {
  bool is_float = text.starts_with("0f") || text.starts_with("0d");
  return is_float ? std::stoull(text.substr(2), nullptr, 16) : std::stoull(text, nullptr, 0);
}

// `.global .align 4 .b8 name[8] = {1, 2}`, in any state space.
void declare_variable(const std::string& text, Function& scope, Module& module) {
  Words sides = split(text, "="), words = split(sides[0], " \t"), name = split(words.back(), "[]");
  auto has = [&](const char* word) { return std::count(words.begin(), words.end(), word) > 0; };
  int element = Type::named(words.end()[-2].substr(1)).value().bytes;
  size_t bytes = element * (name.size() > 1 ? number(name[1]) : 1);
  if (has(".shared") || has(".local")) {
    size_t& used = has(".shared") ? scope.shared_bytes : scope.local_bytes;
    scope.symbols[name[0]] = used;
    used += has(".extern") ? 0 : (bytes + 15) / 16 * 16;
    return;
  }
  uint8_t* data = module.variables.emplace_back(bytes).data();
  track(data, bytes);
  scope.symbols[name[0]] = reinterpret_cast<uint64_t>(data);
  std::string values = sides.size() == 1 ? "" : sides[1][0] == '{' ? inside_brackets(sides[1]) : sides[1];
  for (const std::string& each : split(values, ",")) {
    uint64_t value = number(each);
    data = static_cast<uint8_t*>(mempcpy(data, &value, element));
  }
}

// `.reg .b32 %r<9>` or `.reg .b16 low, high`.
void declare_registers(const std::string& text, Function& function) {
  Words words = split(text, " \t,");
  Type type = Type::named(words[1].substr(1)).value();
  for (size_t at = 2; at < words.size(); ++at) {
    Words name = split(words[at], "<>");
    for (size_t n = 0; n < (name.size() > 1 ? number(name[1]) : 1); ++n)
      function.registers[name[0] + (name.size() > 1 ? std::to_string(n) : "")] = function.allocate(type.bytes);
  }
}

Instruction decode(std::string text, Function& function, std::string& label) {
  Instruction result{.text = text};
  auto next_word = [&] {
    std::string word = text.substr(0, text.find_first_of(" \t\n"));
    text = trimmed(text.substr(word.size()));
    return word;
  };
  if (text[0] == '@') {
    result.is_guard_negated = text[1] == '!';
    result.guard = function.registers.at(next_word().substr(1 + result.is_guard_negated));
  }
  Words parts = split(next_word(), ".");
  Statement s{function, parts[0], {}, split(text, ",")};
  for (size_t at = 1; at < parts.size(); ++at) {
    if (auto type = Type::named(parts[at])) s.types.push_back(*type);
    else s.modifiers.push_back(parts[at]);
  }
  if (s.opcode == "bra") {
    s.take("uni");
    result.flow = Instruction::kBranch, label = s.operands.at(0);
  } else if (s.opcode == "ret" || s.opcode == "exit") {
    result.flow = Instruction::kExit;
  } else if ((s.opcode == "bar" || s.opcode == "barrier") && s.take("sync") && s.operands == Words{"0"}) {
    s.take("aligned");
    result.flow = Instruction::kBarrier;
  } else if (s.opcode == "trap") {
    result.run = [](Warp&, Lanes) { throw Fault("a trap"); };
  } else if ((result.run = decode_collective(s))) {
    result.flow = Instruction::kTogether;
  } else {
    for (auto decoder : {decode_memory, decode_conversion, decode_bits, decode_arithmetic})
      if (!result.run) result.run = decoder(s);
    if (!result.run) throw Fault("its opcode");
  }
  if (!s.modifiers.empty()) throw Fault("." + s.modifiers[0]);
  result.multiply_adds = s.opcode == "fma" ? s.type().pack : 0;
  return result;
}

void parse_body(const std::string& body, Function& function, Module& module) {
  for (const char* name : {"%tid", "%ntid", "%ctaid", "%nctaid"})
    for (const char* axis : {".x", ".y", ".z"}) function.registers[std::string(name) + axis] = function.allocate(4);
  function.registers["%laneid"] = function.allocate(4);
  std::map<std::string, int> labels;
  Words targets;
  std::istringstream statements(body);
  for (std::string text; std::getline(statements, text, ';');) {
    // Braces here open or close a scope. Names in one are declared anew each time, so they need no more care.
    for (;;) {
      text = trimmed(text.substr(std::min(text.find_first_not_of(" \t\n{}"), text.size())));
      if (!text.starts_with("$")) break;
      labels[text.substr(0, text.find(':'))] = function.code.size();
      text.erase(0, text.find(':') + 1);
    }
    try {
      if (text.empty() || text.starts_with(".pragma")) continue;
      if (text.starts_with(".reg")) declare_registers(text, function);
      else if (text[0] == '.') declare_variable(text, function, module);
      else function.code.push_back(decode(text, function, targets.emplace_back()));
    } catch (const std::exception& error) {
      throw Fault("unknown instruction `" + text + "`: " + error.what());
    }
  }
  function.code.push_back({.flow = Instruction::kExit});
  for (size_t at = 0; at < targets.size(); ++at)
    if (!targets[at].empty()) function.code[at].target = labels.at(targets[at]);
}

}  // namespace

void parse(const std::string& ptx, Module& module) {
  Function outer;
  std::istringstream lines(ptx);
  std::string pending;
  for (std::string line; std::getline(lines, line);) {
    line = line.substr(0, line.find("//"));
    if (line.starts_with(".version") || line.starts_with(".target") || line.starts_with(".address_size")) continue;
    pending += line + "\n";
    size_t entry = pending.find(".entry");
    if (line.find(".func") != std::string::npos) throw Fault("unknown directive `" + line + "`");
    if (entry == std::string::npos && line.ends_with(";")) {
      declare_variable(trimmed(pending.substr(0, pending.find(';'))), outer, module);
    } else if (entry != std::string::npos && line == "}") {
      size_t open = pending.find('('), close = pending.find(')');
      std::string name = trimmed(pending.substr(entry + 6, open - entry - 6));
      Function& function = module.functions[name] = outer;
      function.name = name;
      for (const std::string& each : split(pending.substr(open + 1, close - open - 1), ","))
        function.parameters.push_back(split(each, " \t").back());
      parse_body(pending.substr(pending.find('{', close)), function, module);
    } else {
      continue;
    }
    pending.clear();
  }
}

Module::~Module() {
  for (auto& each : variables) untrack(each.data());
}

std::optional<Type> Type::named(const std::string& name) {
  static const std::map<std::string, Type> known = [] {
    std::map<std::string, Type> types = {
        {"pred", {kPredicate, 0}}, {"bf16", {kBrainFloat, 2}}, {"f16x2", {kFloat, 4, 2}}, {"bf16x2", {kBrainFloat, 4, 2}}};
    for (auto [letter, kind] : {std::pair{'b', kBits}, {'u', kUnsigned}, {'s', kSigned}, {'f', kFloat}})
      for (int bytes : {1, 2, 4, 8}) types[letter + std::to_string(8 * bytes)] = {kind, bytes};
    return types;
  }();
  return known.contains(name) ? std::optional(known.at(name)) : std::nullopt;
}

Register Function::allocate(int bytes) {
  Register result{uint32_t(literals.size()), bytes};
  literals.resize(literals.size() + std::max(bytes * kLanes, 16), kPoison);
  return result;
}

Register Function::literal(uint64_t value, int bytes) {
  auto [found, is_new] = registers.try_emplace(std::to_string(value) + ":" + std::to_string(bytes));
  if (is_new) {
    found->second = allocate(bytes);
    uint8_t* place = &literals[found->second.offset];
    if (!bytes) std::memset(place, value & 1 ? 0xFF : 0, sizeof(Lanes));
    for (int lane = 0; lane < kLanes; ++lane) std::memcpy(place + lane * bytes, &value, bytes);
  }
  return found->second;
}

bool Statement::take(const std::string& modifier) { return std::erase(modifiers, modifier) > 0; }

std::string Statement::take_any(std::initializer_list<const char*> choices) {
  for (const char* each : choices)
    if (take(each)) return each;
  return "";
}

Register Statement::place(const std::string& text, int bytes) {
  if (text == "_") return function.allocate(bytes);
  if (function.registers.contains(text)) return function.registers.at(text);
  return function.literal(function.symbols.contains(text) ? function.symbols.at(text) : number(text), bytes);
}

Register Statement::operand(int at, int bytes) {
  Register result = place(operands.at(at), bytes);
  if (result.bytes != bytes) throw Fault("the width of " + operands[at]);
  return result;
}

std::vector<Register> Statement::group(int at, int bytes) {
  const std::string& text = operands.at(at);
  std::vector<Register> result;
  for (const std::string& each : split(text[0] == '{' ? inside_brackets(text) : text, ",|"))
    result.push_back(place(each, bytes));
  return result;
}
