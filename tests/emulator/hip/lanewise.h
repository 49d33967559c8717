// What a vector instruction computes in each lane, apart from where its operands come from.
#pragma once

#include <type_traits>
#include <utility>

#include "wave.h"

struct Type {
  int bytes;  // 0 for a truth value, which is one bit of a scalar mask.
  bool is_float;

  template <class T>
  static Type of() {
    return {std::is_same_v<T, bool> ? 0 : int(sizeof(T)), !std::is_integral_v<T>};
  }
};

// An operand of all lanes is an array of words, or of two words for a wide type.
template <class T>
using Word = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

struct Operation {
  Type result;
  std::vector<Type> sources;
  void (*compute)(void* __restrict result, const void* const* sources);
};

using Operations = std::map<std::string, Operation>;

template <class F, class Result, class... Sources, size_t... kNumbers>
Operation operation_of(Result (F::*)(Sources...) const, std::index_sequence<kNumbers...>) {
  return {Type::of<Result>(), {Type::of<Sources>()...}, [](void* __restrict result, const void* const* sources) {
            const void* from[] = {sources[kNumbers]...};
            for (int lane = 0; lane < kMaxLanes; ++lane) {
              Result value = F{}(bit_cast<Sources>(static_cast<const Word<Sources>*>(from[kNumbers])[lane])...);
              static_cast<Word<Result>*>(result)[lane] = bit_cast<Word<Result>>(value);
            }
          }};
}

template <class F, class Result, class... Sources>
constexpr size_t arity(Result (F::*)(Sources...) const) { return sizeof...(Sources); }

// From a lambda, whose signature gives the types.
template <class F>
Operation lanewise(F) {
  return operation_of(&F::operator(), std::make_index_sequence<arity(&F::operator())>());
}

// By their opcodes, without `v_`.
void add_integer_operations(Operations&);
void add_float_operations(Operations&);
