// What the emulators share: a device's memory, the checks on it, and the counts of what a launch does.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

constexpr uint8_t kPoison = 0xFF;  // NaN in every float type.

#define FOR_EACH_LANE(lane, lanes) \
  for (uint64_t rest = (lanes), lane; rest && (lane = __builtin_ctzll(rest), true); rest &= rest - 1)

struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class To, class From>
To bit_cast(From from) {
  To to{};
  std::memcpy(&to, &from, std::min(sizeof to, sizeof from));
  return to;
}

inline uint64_t extended(uint64_t value, int bits, bool is_signed) {
  return is_signed ? uint64_t(int64_t(value << (64 - bits)) >> (64 - bits)) : value << (64 - bits) >> (64 - bits);
}

struct BrainFloat {
  uint16_t bits;
  BrainFloat() = default;
  BrainFloat(float x) {
    uint32_t word = bit_cast<uint32_t>(x);
    bits = x != x ? 0x7FFF : (word + 0x7FFF + (word >> 16 & 1)) >> 16;
  }
  operator float() const { return bit_cast<float>(uint32_t(bits) << 16); }
};

struct Counters {
  uint64_t sectors = 0;               // Of 32 bytes, summed over each warp's accesses to global memory. No cache is modelled.
  uint64_t bank_conflicts = 0;        // Extra passes over shared memory.
  uint64_t instructions = 0;          // Each counts once for all the lanes of a warp.
  uint64_t multiply_adds = 0;         // Of single lanes.
  uint64_t matrix_multiply_adds = 0;  // Inside matrix instructions.

  // Each takes the address of every lane, and a bit for each that is active.
  void count_global(const uint64_t* addresses, uint64_t lanes, int bytes);
  void count_shared(const uint64_t* addresses, uint64_t lanes, int bytes);
};

// A workgroup's shared memory, which knows who touched each part of it since the last barrier.
// A user is a thread, or a whole wave where its lanes run in lockstep.
class SharedMemory {
 public:
  SharedMemory(size_t bytes, int granule);
  void start_block();
  void pass_barrier() { ++epoch_; }
  const uint8_t* read(uint64_t address, int bytes, int user);
  void write(uint64_t address, const uint8_t* data, int bytes, int user);

 private:
  struct Touch {
    uint32_t written_in = 0, read_in = 0;
    int16_t writer, reader;
  };
  std::vector<uint8_t> bytes_;
  std::vector<Touch> touches_;
  int shift_;
  uint32_t epoch_ = 0;
};

// A kernel may touch no other global memory than this.
void track(const void* start, size_t bytes);
void untrack(const void* start);

// One for each instruction, since that mostly stays within one allocation.
class GlobalAccess {
 public:
  uint8_t* checked(uint64_t address, int bytes, bool is_store);

 private:
  uint64_t start_ = 0, end_ = 0, as_of_ = 0;
};

// What the two drivers have in common.
bool allocate(void** start, size_t bytes);
void release(void* start);
void fill(void* start, uint32_t pattern, int width, size_t count);
void copy(void* to, const void* from, size_t bytes);
// Launches take turns. `run` gets null unless its counts are wanted.
void logged_launch(const std::string& name, uint64_t workgroups, int threads, const std::function<void(Counters*)>& run);
// False after a fault, which `last_fault` then describes.
bool succeeds(const std::string& context, const std::function<void()>& work);
std::string& last_fault();

inline uint32_t coordinate(uint64_t number, const uint32_t sizes[3], int axis) {
  for (int inner = 0; inner < axis; ++inner) number /= sizes[inner];
  return number % sizes[axis];
}
