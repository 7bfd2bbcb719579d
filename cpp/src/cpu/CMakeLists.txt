# The CPU backend. Files in simd/ are compiled once per instruction set, and all others once. An
# extension with dot products gets only its file of simd/microkernels/, and any others that it names.

file(GLOB_RECURSE driver_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER driver_sources EXCLUDE REGEX "/cpu/simd/")
file(GLOB simd_sources CONFIGURE_DEPENDS simd/*.cpp simd/matmul/*.cpp)
# Outside the set `amx`, amx.cpp runs on a scalar model of the tile instructions.
list(APPEND simd_sources simd/microkernels/float32.cpp simd/microkernels/amx.cpp)
target_sources(plait PRIVATE ${driver_sources})

# The plain loops in these are left to the compiler to vectorise. Clang refuses a precompiled
# header that was made at another level of optimisation.
file(GLOB loop_sources CONFIGURE_DEPENDS block/*.cpp axis/sort.cpp strided/tile.cpp)
set_source_files_properties(${loop_sources} TARGET_DIRECTORY plait PROPERTIES
  COMPILE_OPTIONS $<$<CONFIG:Release>:-O3> SKIP_PRECOMPILE_HEADERS ON)

# A microkernel's loop is a few cache lines long. It runs 5% slower if it straddles one more, and a
# GEMV's 10%. Attention's loops end too soon to repay the padding.
file(GLOB aligned_sources CONFIGURE_DEPENDS simd/microkernels/*.cpp simd/matmul/*gemv.cpp)
set_source_files_properties(${aligned_sources} PROPERTIES COMPILE_OPTIONS -falign-loops=64)

# These make GCC interleave the long chains of math functions, as it does unasked on Arm.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set_source_files_properties(simd/block_routines.cpp PROPERTIES
    COMPILE_OPTIONS "-fschedule-insns;-fsched-pressure")
endif()

find_package(Threads REQUIRED)
target_link_libraries(plait PUBLIC Threads::Threads)

# Compiles the sources into the namespace plait::cpu::<name>, with the flags that follow.
function(plait_add_instruction_set name enumerator sources)
  set(target plait_simd_${name})
  add_library(${target} OBJECT ${sources})
  target_include_directories(${target} PRIVATE $<TARGET_PROPERTY:plait,INCLUDE_DIRECTORIES>)
  target_compile_features(${target} PRIVATE cxx_std_20)
  target_compile_definitions(${target} PRIVATE
    PLAIT_SIMD_NAMESPACE=${name} PLAIT_SIMD_SET=${enumerator})
  # Only an explicit fma() fuses, so that rounding never depends on the optimizer's choices.
  target_compile_options(${target} PRIVATE
    $<TARGET_PROPERTY:plait,COMPILE_OPTIONS> ${PLAIT_KERNEL_OPTIMIZATION}
    -ffp-contract=off -fno-math-errno -fno-trapping-math ${ARGN})
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden INTERPROCEDURAL_OPTIMIZATION OFF)
  target_sources(plait PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

set(processor ${CMAKE_SYSTEM_PROCESSOR})
if(APPLE AND CMAKE_OSX_ARCHITECTURES)
  set(processor ${CMAKE_OSX_ARCHITECTURES})
endif()

set(bfloat16 simd/microkernels/bfloat16.cpp)
set(integers simd/microkernels/integers.cpp)
set(gemv simd/matmul/quantized_gemv.cpp)
if(processor MATCHES "^(aarch64|arm64)$")
  plait_add_instruction_set(neon Neon "${simd_sources}")
  plait_add_instruction_set(neon_dot NeonDot "${integers};${gemv}" -march=armv8.2-a+dotprod)
  plait_add_instruction_set(neon_i8mm NeonI8mm "${integers}" -march=armv8.2-a+i8mm)
  plait_add_instruction_set(neon_bf16 NeonBf16 "${bfloat16}" -march=armv8.2-a+bf16)
else()
  plait_add_instruction_set(baseline Baseline "${simd_sources}")
endif()
if(processor MATCHES "^(x86_64|amd64|AMD64)$")
  plait_add_instruction_set(avx2 Avx2 "${simd_sources}" -mavx2 -mfma -mf16c)
  set(avx512 -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma -mf16c)
  plait_add_instruction_set(avx512 Avx512 "${simd_sources}" ${avx512})
  plait_add_instruction_set(avx512_vnni Avx512Vnni "${integers};${gemv}" ${avx512} -mavx512vnni)
  plait_add_instruction_set(avx512_bf16 Avx512Bf16 "${bfloat16}" ${avx512} -mavx512bf16)
  plait_add_instruction_set(amx Amx simd/microkernels/amx.cpp ${avx512} -DPLAIT_SIMD_HAS_TILES)
endif()
