// Runs a grid: workgroup after workgroup, and in each one wave at a time, up to its next barrier.
#include <memory>

#include "wave.h"

namespace {

// The places of a kernel descriptor's fields.
enum { kScratchBytes = 4, kArgumentBytes = 8, kResources1 = 48, kResources2 = 52, kProperties = 56 };

struct GlobalBuffer {
  explicit GlobalBuffer(size_t size) {
    if (!allocate(reinterpret_cast<void**>(&bytes), size)) throw std::bad_alloc();
    std::memset(bytes, 0, size);
  }
  ~GlobalBuffer() { release(bytes); }
  uint8_t* bytes;
};

void write_arguments(const Kernel& kernel, const uint32_t grid[3], const uint32_t block[3], void** parameters, uint8_t* to) {
  for (const auto& [kind, offset, size] : kernel.arguments) {
    int axis = kind.back() - 'x';
    if (!kind.starts_with("hidden_")) std::memcpy(to + offset, *parameters++, size);
    else if (kind.starts_with("hidden_block_count_")) std::memcpy(to + offset, &grid[axis], size);
    else if (kind.starts_with("hidden_group_size_")) std::memcpy(to + offset, &block[axis], size);
  }
}

// HSA's packet for a dispatch. Its grid counts threads.
void write_packet(const uint32_t grid[3], const uint32_t block[3], uint8_t* to) {
  for (int axis = 0; axis < 3; ++axis) {
    reinterpret_cast<uint16_t*>(to + 4)[axis] = block[axis];
    reinterpret_cast<uint32_t*>(to + 12)[axis] = grid[axis] * block[axis];
  }
}

// Arguments that could be preloaded are left to the code at the entry, which is there for firmware that does not.
void start(Wave& w, const Kernel& kernel, const uint32_t place[3], const uint32_t block[3], const uint8_t* arguments, const uint8_t* packet) {
  std::memset(w.s, kPoison, sizeof w.s);
  const uint8_t* pointers[] = {nullptr, packet, nullptr, arguments, nullptr, nullptr};
  uint32_t resources = kernel.field<uint32_t>(kResources2), next = 0;
  for (int bit = 0; bit < 6; ++bit)
    if (kernel.field<uint16_t>(kProperties) >> bit & 1) std::memcpy(&w.s[next], &pointers[bit], 8), next += bit ? 2 : 4;
  next = resources >> 1 & 31;
  for (int axis = 0; axis < 3; ++axis)
    if (resources >> (7 + axis) & 1) w.s[next++] = place[axis];
  int first = w.number * w.width, threads = std::min<int>(w.width, block[0] * block[1] * block[2] - first);
  for (int lane = 0; lane < threads; ++lane)
    w.v[0][lane] = coordinate(first + lane, block, 0) | coordinate(first + lane, block, 1) << 10 | coordinate(first + lane, block, 2) << 20;
  w.set_mask(kExec, ~0ull >> (64 - threads));
  w.pc = reinterpret_cast<uint64_t>(kernel.entry), w.state = Wave::kRunning;
}

void run(Wave& w, const Kernel& kernel) {
  for (w.state = w.state == Wave::kEnded ? w.state : Wave::kRunning; w.state == Wave::kRunning;) {
    uint64_t at = (w.pc - reinterpret_cast<uint64_t>(kernel.entry)) / 4;
    if (at >= kernel.code.size() || !kernel.code[at].bytes) throw Fault("a jump to no instruction of the kernel");
    const Instruction& instruction = kernel.code[at];
    w.pc += instruction.bytes;
    if (w.counters) ++w.counters->instructions;
    try {
      instruction.run(w);
    } catch (const Fault& fault) {
      throw Fault(std::string(fault.what()) + ", in `" + instruction.text + "`");
    }
  }
}

void run_workgroup(const Kernel& kernel, std::vector<std::unique_ptr<Wave>>& waves, SharedMemory& shared) {
  for (shared.start_block();; shared.pass_barrier()) {
    uint64_t barrier = 0;
    for (auto& w : waves) {
      run(*w, kernel);
      if (w->state != Wave::kAtBarrier) continue;
      if (barrier && barrier != w->pc) throw Fault("waves wait at different barriers");
      barrier = w->pc;
    }
    if (!barrier) return;
  }
}

}  // namespace

void launch(Kernel& kernel, const uint32_t grid[3], const uint32_t block[3], size_t shared_bytes, void** parameters, Counters* counters) {
  int threads = block[0] * block[1] * block[2], width = kernel.field<uint16_t>(kProperties) >> 10 & 1 ? 32 : 64;
  uint64_t workgroups = uint64_t(grid[0]) * grid[1] * grid[2];
  if (!workgroups) throw Fault("a launch of no workgroups, which HIP refuses");
  if (!threads || threads > 1024 || uint64_t(grid[0]) * block[0] > UINT32_MAX || kernel.shared_bytes() + shared_bytes > 65536)
    throw Fault("a launch of a size that HIP refuses");
  if ((kernel.field<uint32_t>(kResources1) >> 12 & 0xFF) != 0xF0) throw Fault("a mode that flushes subnormal numbers, or rounds otherwise");
  kernel.decode();
  // LLVM loads arguments in whole vectors.
  GlobalBuffer arguments(kernel.field<uint32_t>(kArgumentBytes) + 64), packet(64);
  write_arguments(kernel, grid, block, parameters, arguments.bytes);
  write_packet(grid, block, packet.bytes);
  SharedMemory shared((kernel.shared_bytes() + shared_bytes + 15) / 16 * 16, kernel.narrowest_shared_access);
  std::vector<std::unique_ptr<Wave>> waves;
  for (int number = 0; number * width < threads; ++number) {
    Wave& w = *waves.emplace_back(new Wave);
    std::memset(w.v, kPoison, sizeof w.v);
    w.width = width, w.number = number, w.shared = &shared, w.counters = counters;
    w.scratch.assign(kernel.field<uint32_t>(kScratchBytes) * kMaxLanes, kPoison);
  }
  for (uint64_t number = 0; number < workgroups; ++number) {
    uint32_t place[] = {coordinate(number, grid, 0), coordinate(number, grid, 1), coordinate(number, grid, 2)};
    for (auto& w : waves) start(*w, kernel, place, block, arguments.bytes, packet.bytes);
    run_workgroup(kernel, waves, shared);
  }
}
