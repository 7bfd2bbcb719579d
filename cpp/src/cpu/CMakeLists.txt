# The CPU backend. Files in simd/ are compiled once per instruction set, and all others once. The
# set with dot instructions gets only the files that use them, and is alone in having simd/dot/.

file(GLOB_RECURSE driver_sources CONFIGURE_DEPENDS *.cpp)
file(GLOB simd_sources CONFIGURE_DEPENDS simd/*.cpp simd/product/*.cpp)
file(GLOB dot_sources CONFIGURE_DEPENDS simd/dot/*.cpp simd/product/level_streams.cpp)
list(REMOVE_ITEM driver_sources ${simd_sources} ${dot_sources})
target_sources(plait PRIVATE ${driver_sources})

# The plain loops in these are left to the compiler to vectorise. Clang refuses a precompiled
# header that was made at another level of optimisation.
file(GLOB loop_sources CONFIGURE_DEPENDS block/*.cpp lines/sort.cpp strided/tile.cpp)
set_source_files_properties(${loop_sources} TARGET_DIRECTORY plait PROPERTIES
  COMPILE_OPTIONS $<$<CONFIG:Release>:-O3> SKIP_PRECOMPILE_HEADERS ON)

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

if(processor MATCHES "^(aarch64|arm64)$")
  plait_add_instruction_set(neon Neon "${simd_sources}")
else()
  plait_add_instruction_set(baseline Baseline "${simd_sources}")
endif()
if(processor MATCHES "^(x86_64|amd64|AMD64)$")
  plait_add_instruction_set(avx2 Avx2 "${simd_sources}" -mavx2 -mfma -mf16c)
  set(avx512_flags -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma -mf16c)
  plait_add_instruction_set(avx512 Avx512 "${simd_sources}" ${avx512_flags})
  plait_add_instruction_set(avx512dot Avx512Dot "${dot_sources}" ${avx512_flags}
    -mavx512bf16 -mavx512vnni)
endif()
