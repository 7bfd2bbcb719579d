// The first stage of scheduling a program.
#pragma once

#include "cpu/program/schedule.h"

namespace plait::cpu {

/// The slots and the steps, in the program's order. No register has a place yet.
Schedule lower_program(const Program& program, std::span<const BlockLayout> operands);

}  // namespace plait::cpu
