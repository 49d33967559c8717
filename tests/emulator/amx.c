// Carries out AMX's instructions on a CPU that lacks them, from a handler of SIGILL. Preload it.
// It knows those that our kernels use, and aborts on any other, or on shapes that the hardware would refuse.
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

// An opcode, with the two bits of the VEX prefix that stand for a legacy one.
enum { kConfigure = 0x490, kZero = 0x493, kStore = 0x4b2, kLoad = 0x4b3, kBrainFloats = 0x5c2, kBytes = 0x5e1 };
static const int kRegisters[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                 REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};

static __thread struct {
  uint8_t palette, reserved[15];
  uint16_t bytes[16];
  uint8_t rows[16];
} shape;
static __thread union {
  uint8_t unsigned_bytes[64];
  int8_t signed_bytes[64];
  uint16_t halves[32];
  int32_t integers[16];
  float floats[16];
} tiles[8][16];

static float widened(uint16_t half) { return (union { uint32_t bits; float value; }){(uint32_t)half << 16}.value; }

static void multiply(int form, int sums, int left, int right) {
  if (shape.rows[sums] != shape.rows[left] || shape.bytes[sums] != shape.bytes[right] ||
      shape.bytes[left] != 4 * shape.rows[right] || sums == left || sums == right || left == right)
    abort();
  for (int row = 0; row < shape.rows[sums]; ++row)
    for (int word = 0; word < shape.rows[right]; ++word)
      for (int column = 0; column < shape.bytes[sums] / 4; ++column)
        if (form == kBytes)
          for (int k = 0; k < 4; ++k)
            tiles[sums][row].integers[column] += tiles[left][row].unsigned_bytes[4 * word + k] * tiles[right][word].signed_bytes[4 * column + k];
        else
          for (int k = 0; k < 2; ++k)
            tiles[sums][row].floats[column] += widened(tiles[left][row].halves[2 * word + k]) * widened(tiles[right][word].halves[2 * column + k]);
}

static void carry_out(int signal, siginfo_t* info, void* context) {
  greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
  const uint8_t *code = (uint8_t*)registers[REG_RIP], *next = code + 5;
  if (code[0] != 0xc4 || (code[1] & 31) != 2) abort();
  int form = code[3] << 4 | (code[2] & 3), mode = code[4] >> 6, tile = code[4] >> 3 & 7, other = code[4] & 7;
  uint8_t* memory = 0;
  int64_t pitch = 0;
  if (mode != 3) {
    if (other == 4) {
      int scaled = *next++, index = (scaled >> 3 & 7) | (~code[1] >> 3 & 8);
      pitch = index == 4 ? 0 : registers[kRegisters[index]] << (scaled >> 6);
      other = scaled & 7;
    }
    if (mode == 0 && other == 5) abort();
    memory = (uint8_t*)registers[kRegisters[other | (~code[1] >> 2 & 8)]] + (mode == 1 ? *(int8_t*)next : mode == 2 ? *(int32_t*)next : 0);
    next += mode == 1 ? 1 : mode == 2 ? 4 : 0;
  }
  if (form != kConfigure && (shape.palette != 1 || !shape.rows[tile])) abort();
  switch (form) {
    case kConfigure:  // Without an address it is the release.
      memory ? memcpy(&shape, memory + pitch, sizeof shape) : memset(&shape, 0, sizeof shape);
      memset(tiles, 0, sizeof tiles);
      break;
    case kZero: memset(tiles[tile], 0, sizeof tiles[tile]); break;
    case kLoad:
      for (int row = 0; row < shape.rows[tile]; ++row) memcpy(&tiles[tile][row], memory + row * pitch, shape.bytes[tile]);
      break;
    case kStore:
      for (int row = 0; row < shape.rows[tile]; ++row) memcpy(memory + row * pitch, &tiles[tile][row], shape.bytes[tile]);
      break;
    case kBytes:
    case kBrainFloats: multiply(form, tile, other, ~code[2] >> 3 & 7); break;
    default: abort();
  }
  registers[REG_RIP] = (greg_t)next;
}

__attribute__((constructor)) static void install(void) {
  sigaction(SIGILL, &(struct sigaction){.sa_sigaction = carry_out, .sa_flags = SA_SIGINFO}, 0);
}
