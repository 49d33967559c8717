// PTX, as LLVM prints it, interpreted a warp at a time. Semantics follow NVIDIA's "Parallel Thread Execution ISA".
#pragma once

#include <map>
#include <optional>

#include "../device.h"

constexpr int kLanes = 32;
using Lanes = uint32_t;  // A bit for each.
constexpr Lanes kEveryLane = ~0u;

struct Type {
  enum Kind { kBits, kUnsigned, kSigned, kFloat, kBrainFloat, kPredicate } kind;
  int bytes;
  int pack = 1;  // Elements in a register, as in f16x2.

  bool is_float() const { return kind == kFloat || kind == kBrainFloat; }
  static std::optional<Type> named(const std::string& name);
};

// A place in a warp's register file. Literals have one too. A predicate takes one `Lanes`.
struct Register {
  uint32_t offset = 0;
  int bytes = 0;
};

struct Warp {
  std::vector<uint8_t> registers, locals;
  int first_thread;
  SharedMemory* shared;
  Counters* counters;  // Null unless they are wanted.
  void** parameters;

  template <class T>
  T* at(Register r) {
    return reinterpret_cast<T*>(registers.data() + r.offset);
  }
  Lanes& truth(Register r) { return *at<Lanes>(r); }
  // For the instructions whose registers may be wider than their type.
  uint64_t get(Register r, int lane) {
    if (r.bytes == 4) return at<uint32_t>(r)[lane];
    return r.bytes == 8 ? at<uint64_t>(r)[lane] : r.bytes == 2 ? at<uint16_t>(r)[lane] : at<uint8_t>(r)[lane];
  }
  void set(Register r, int lane, uint64_t value) {
    if (r.bytes == 4) at<uint32_t>(r)[lane] = value;
    else std::memcpy(at<uint8_t>(r) + lane * r.bytes, &value, r.bytes);
  }
};

using Action = std::function<void(Warp&, Lanes)>;

struct Instruction {
  enum Flow { kNext, kTogether, kBranch, kBarrier, kExit } flow = kNext;
  Action run;
  std::optional<Register> guard;
  bool is_guard_negated = false;
  int target = 0, multiply_adds = 0;
  std::string text;
};

struct Function {
  std::string name;
  std::vector<std::string> parameters;
  std::vector<Instruction> code;
  std::map<std::string, Register> registers;
  std::map<std::string, uint64_t> symbols;  // Addresses, each in its own state space.
  std::vector<uint8_t> literals;            // The register file at the start.
  size_t local_bytes = 0, shared_bytes = 0;
  int narrowest_shared_access = 4;

  Register allocate(int bytes);
  Register literal(uint64_t value, int bytes);
};

struct Module {
  std::map<std::string, Function> functions;
  std::vector<std::vector<uint8_t>> variables;
  ~Module();
};

// One instruction's text. A decoder takes the modifiers that it implements, and any that are left are an error.
struct Statement {
  Function& function;
  std::string opcode;
  std::vector<std::string> modifiers, operands;
  std::vector<Type> types;

  bool take(const std::string& modifier);
  std::string take_any(std::initializer_list<const char*> choices);
  Type type() const { return types.at(types.size() - 1); }
  Register place(const std::string& text, int bytes);
  Register operand(int number, int bytes);  // Of exactly this width.
  std::vector<Register> group(int number, int bytes);
};

// Each gives an empty action for an opcode that is not its own.
Action decode_arithmetic(Statement&);
Action decode_conversion(Statement&);
Action decode_bits(Statement&);
Action decode_memory(Statement&);
Action decode_collective(Statement&);

void parse(const std::string& ptx, Module& module);
void launch(const Function&, const uint32_t grid[3], const uint32_t block[3], size_t shared_bytes, void** parameters,
            Counters*);
