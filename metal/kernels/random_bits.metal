// Random words from keys, by Threefry-2x32 with 20 rounds.
#include "element_parameters.h"
#include "elements.h"

using namespace plait::parameters;

struct Counter {
  uint first;
  uint second;
};

constant constexpr uint threefry_parity = 0x1BD11BDA;
constant constexpr uint threefry_rotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};

inline Counter encrypt(Counter counter, uint first_key, uint second_key) {
  const uint schedule[3] = {first_key, second_key, first_key ^ second_key ^ threefry_parity};
  counter.first += first_key;
  counter.second += second_key;
  for (uint stage = 0; stage < 5; ++stage) {
    for (uint mix = 0; mix < 4; ++mix) {
      counter.first += counter.second;
      counter.second = rotate(counter.second, threefry_rotations[stage % 2][mix]) ^ counter.first;
    }
    counter.first += schedule[(stage + 1) % 3];
    counter.second += schedule[(stage + 2) % 3] + stage + 1;
  }
  return counter;
}

/// A thread for each pair of words.
kernel void random_bits(device const uint* keys [[buffer(0)]], device uint* output [[buffer(1)]],
                        constant RandomShape& shape [[buffer(2)]],
                        constant long* key_loops [[buffer(3)]],
                        uint group [[threadgroup_position_in_grid]],
                        uint group_size [[threads_per_threadgroup]],
                        uint member [[thread_position_in_threadgroup]]) {
  const long pairs = (shape.count + 1) / 2;
  const long number = thread_number(group, group_size, member);
  const long which = quotient(number, pairs);
  if (which >= shape.keys) return;

  const long first = number - which * pairs;
  const long second = first + pairs;
  const bool has_second = second < shape.count;
  device const uint* key = keys + locate<1>(which, key_loops).of[0];
  const Counter counter = {static_cast<uint>(first), has_second ? static_cast<uint>(second) : 0u};
  const Counter words = encrypt(counter, key[0], key[shape.key_stride]);
  output[which * shape.count + first] = words.first;
  if (has_second) output[which * shape.count + second] = words.second;
}
