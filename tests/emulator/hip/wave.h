// AMD's machine code, interpreted a wave at a time. LLVM's disassembler decodes it, and this reads the text.
// Semantics follow AMD's reference guides to the instruction sets of CDNA 3 (gfx942) and RDNA 3 (gfx1100).
#pragma once

#include <map>
#include <optional>

#include "../device.h"

constexpr int kMaxLanes = 64;
using Lanes = uint64_t;  // A bit for each.

// The numbers of the special scalar registers. Accumulation registers follow the vector ones.
constexpr int kVcc = 106, kNull = 122, kM0 = 124, kExec = 126, kScalars = 128, kFirstAccumulator = 256, kVectors = 512;

struct Wave {
  alignas(64) uint32_t v[kVectors][kMaxLanes];
  uint32_t s[kScalars];
  bool scc;
  int width, number;
  int source_index = 0, result_index = 0;  // Added to the registers of a move, between `s_set_gpr_idx_on` and `off`.
  uint64_t pc;
  enum { kRunning, kAtBarrier, kEnded } state;
  std::vector<uint8_t> scratch;
  SharedMemory* shared;
  Counters* counters;  // Null unless they are wanted.

  uint64_t pair(int at) const { return s[at] | uint64_t(s[at + 1]) << 32; }
  Lanes mask(int at) const { return width == 64 ? pair(at) : s[at]; }
  void set_mask(int at, Lanes lanes) { std::memcpy(&s[at], &lanes, width / 8); }
  Lanes exec() const { return mask(kExec); }
};

using Action = std::function<void(Wave&)>;

struct Operand {
  enum Kind { kScalar, kVector, kInteger, kFloat, kScc, kOff } kind = kOff;
  int at = 0, count = 1;
  int half = -1;  // Of `v0.l` and `v0.h`.
  uint64_t integer = 0;
  double real = 0;
  bool is_literal = false, negates = false, is_absolute = false, extends_sign = false;

  static Operand parse(std::string text);
  // Of a constant, as an operand of that many bytes.
  uint64_t bits(int bytes, bool is_float) const;
  uint64_t uniform(const Wave&, int bytes) const;
  uint32_t word(const Wave& w, int lane) const { return kind == kVector ? w.v[at][lane] : uniform(w, 4); }
};

// One instruction's text. A decoder takes the modifiers that it implements, and any that are left are an error.
struct Statement {
  std::string opcode;
  std::vector<std::string> operands;
  std::map<std::string, std::string> modifiers;
  bool is_rdna;
  int* narrowest_shared_access;

  static Statement parse(const std::string& text, bool is_rdna, int* narrowest_shared_access);
  Operand operand(int number) const { return Operand::parse(operands.at(number)); }
  std::optional<std::string> take(const std::string& modifier);
  int64_t take_number(const std::string& modifier, int64_t otherwise = 0);
  std::vector<int> take_list(const std::string& modifier, int otherwise);  // Always of eight.
};

// Each gives an empty action for an opcode that is not its own.
Action decode_scalar(Statement&);
Action decode_memory(Statement&);
Action decode_across_lanes(Statement&);
Action decode_matrix(Statement&);
Action decode_vector(Statement&);
Action decode_dual(Statement& first, Statement& second);

// For each lane, the one that a `dpp` modifier has it read.
struct LanePermutation {
  int source[kMaxLanes];  // Negative past the end of a row.
  Lanes enabled = 0;
  bool reads_zero = false, reads_inactive = false;

  static LanePermutation take(Statement&);
  // Gives the lanes that still write their result.
  Lanes apply(const Wave&, const uint32_t* from, uint32_t* to) const;
};

struct Instruction {
  Action run;
  int bytes = 0;
  std::string text;
};

struct Kernel {
  struct Argument {
    std::string kind;
    size_t offset, size;
  };
  std::string name;
  bool is_rdna;
  const uint8_t *descriptor, *entry;
  size_t code_bytes;
  std::vector<Argument> arguments;
  std::vector<Instruction> code;  // By the number of the word that each starts at. It is decoded for the first launch.
  int narrowest_shared_access = 4;

  template <class T>
  T field(int offset) const {
    return *reinterpret_cast<const T*>(descriptor + offset);
  }
  uint32_t shared_bytes() const { return field<uint32_t>(0); }
  void decode();
};

struct CodeObject {
  explicit CodeObject(const uint8_t* elf);
  ~CodeObject() { release(image); }
  uint8_t* image;
  std::map<std::string, Kernel> kernels;
};

void launch(Kernel&, const uint32_t grid[3], const uint32_t block[3], size_t shared_bytes, void** parameters, Counters*);
