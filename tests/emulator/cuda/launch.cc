// Runs a grid: block after block, and in each one warp at a time, up to its next barrier.
#include <algorithm>
#include <climits>

#include "ptx.h"

namespace {

// Lanes that are furthest behind go first, so those that diverged meet again where their paths join.
struct RunningWarp : Warp {
  int next[kLanes];
  Lanes alive;

  // Gives the barrier at which its lanes wait, or nothing once they have all exited.
  std::optional<int> run(const Function& function) {
    Lanes waiting = 0, held = 0;
    while (Lanes ready = alive & ~waiting & ~held) {
      int at = INT_MAX, others_at = INT_MAX;
      Lanes lanes = 0;
      FOR_EACH_LANE(lane, ready) at = std::min(at, next[lane]);
      FOR_EACH_LANE(lane, alive & ~waiting) {
        if (next[lane] == at) lanes |= 1u << lane;
        else if (next[lane] > at) others_at = std::min(others_at, next[lane]);
      }
      held &= ~lanes;
      try {
        Instruction::Flow stop = advance(function, lanes, at, others_at);
        waiting |= stop == Instruction::kBarrier ? lanes : 0;
        held |= stop == Instruction::kTogether ? lanes : 0;
      } catch (const Fault& fault) {
        throw Fault(std::string(fault.what()) + ", in `" + function.code[at].text + "`");
      }
    }
    if (held) throw Fault("only some lanes of a warp rinstruction `" + function.code[next[__builtin_ctz(held)]].text + "`");
    FOR_EACH_LANE(lane, alive)
      if (next[lane] != next[__builtin_ctz(alive)]) throw Fault("threads wait at different barriers");
    return alive ? std::optional(next[__builtin_ctz(alive)]) : std::nullopt;
  }

  // Runs `lanes` for as long as they stay together, and behind the others.
  Instruction::Flow advance(const Function& function, Lanes lanes, int& at, int others_at) {
    auto move = [&](Lanes moved, int to) { FOR_EACH_LANE(lane, moved) next[lane] = to; };
    while (at < others_at) {
      const Instruction& instruction = function.code[at];
      Lanes active = !instruction.guard ? lanes : lanes & (instruction.is_guard_negated ? ~truth(*instruction.guard) : truth(*instruction.guard));
      if (!active) {
        ++at;
      } else if (instruction.flow == Instruction::kNext || (instruction.flow == Instruction::kTogether && lanes == alive)) {
        if (counters) ++counters->instructions, counters->multiply_adds += instruction.multiply_adds * __builtin_popcount(active);
        instruction.run(*this, active), ++at;
      } else if (instruction.flow == Instruction::kBranch && active == lanes && (lanes == alive || instruction.target > at)) {
        at = instruction.target;
      } else {
        move(lanes, instruction.flow == Instruction::kTogether ? at : at + 1);
        if (instruction.flow == Instruction::kBranch) move(active, instruction.target);
        if (instruction.flow == Instruction::kExit) alive &= ~active;
        return instruction.flow;
      }
    }
    move(lanes, at);
    return Instruction::kNext;
  }
};

void set_coordinates(Warp& w, const Function& function, const std::string& name, auto coordinate_of) {
  for (int axis = 0; axis < 3; ++axis) {
    Register place = function.registers.at(name + "." + "xyz"[axis]);
    for (int lane = 0; lane < kLanes; ++lane) w.set(place, lane, coordinate_of(axis, lane));
  }
}

void run_block(const Function& function, std::vector<RunningWarp>& warps, SharedMemory& shared) {
  for (shared.start_block();; shared.pass_barrier()) {
    std::optional<int> barrier;
    for (RunningWarp& w : warps) {
      std::optional<int> own = w.run(function);
      if (own && barrier && own != barrier) throw Fault("threads wait at different barriers");
      barrier = own ? own : barrier;
    }
    if (!barrier) return;
  }
}

}  // namespace

void launch(const Function& function, const uint32_t grid[3], const uint32_t block[3], size_t shared_bytes,
            void** parameters, Counters* counters) {
  int threads = block[0] * block[1] * block[2];
  uint64_t blocks = uint64_t(grid[0]) * grid[1] * grid[2];
  if (!blocks) throw Fault("a launch of no workgroups, which CUDA refuses");
  if (!threads || threads > 1024 || grid[0] > INT_MAX || grid[1] > 65535 || grid[2] > 65535)
    throw Fault("a launch of a size that CUDA refuses");
  // LLVM counts on whole vectors here too.
  SharedMemory shared(function.shared_bytes + (shared_bytes + 15) / 16 * 16, function.narrowest_shared_access);
  std::vector<RunningWarp> warps;
  for (int first = 0; first < threads; first += kLanes) {
    std::vector<uint8_t> locals(function.local_bytes * kLanes, kPoison);
    Warp& w = warps.emplace_back(RunningWarp{{function.literals, locals, first, &shared, counters, parameters}});
    set_coordinates(w, function, "%tid", [&](int axis, int lane) { return coordinate(first + lane, block, axis); });
    set_coordinates(w, function, "%ntid", [&](int axis, int) { return block[axis]; });
    set_coordinates(w, function, "%nctaid", [&](int axis, int) { return grid[axis]; });
    for (int lane = 0; lane < kLanes; ++lane) w.set(function.registers.at("%laneid"), lane, lane);
  }
  for (uint64_t number = 0; number < blocks; ++number) {
    uint32_t place[] = {coordinate(number, grid, 0), coordinate(number, grid, 1), coordinate(number, grid, 2)};
    for (RunningWarp& w : warps) {
      set_coordinates(w, function, "%ctaid", [&](int axis, int) { return place[axis]; });
      std::fill_n(w.next, kLanes, 0);
      w.alive = kEveryLane >> std::max(0, w.first_thread + kLanes - threads);
    }
    run_block(function, warps, shared);
  }
}
