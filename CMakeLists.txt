cmake_minimum_required(VERSION 3.24)
project(Plait VERSION 0.2.0 LANGUAGES CXX)

option(PLAIT_BUILD_PYTHON "Build the Python extension, plait.core" OFF)
option(PLAIT_BUILD_TESTS "Build the C++ tests, if doctest is installed" ${PROJECT_IS_TOP_LEVEL})
option(PLAIT_INSTALL "Install the library, for find_package(Plait)" ${PROJECT_IS_TOP_LEVEL})
option(BUILD_SHARED_LIBS "Make Plait::plait a shared library" OFF)
option(PLAIT_METAL_EMULATOR "Add the targets that test the Metal backend on Linux" OFF)
option(PLAIT_UNITY_BUILD "Compile the files of each folder as one, which is faster" ON)
set(PLAIT_SANITIZE "" CACHE STRING "What to pass to -fsanitize, such as address,undefined or thread")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Symbols are hidden, but for those that the public headers declare.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# Only the kernels gain from -O3, and they ask for it themselves.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
set(PLAIT_KERNEL_OPTIMIZATION $<$<NOT:$<CONFIG:Debug>>:-O3>)
# Nothing reads errno, and setting it keeps the compiler from vectorising sqrt.
add_compile_options(-Wall -Wextra -fno-math-errno)
# Without this GCC inlines no public function, in case another library replaces it.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition>)
# Every Arm processor can fuse a product with a sum, and compilers do so unasked, which would round
# differently from x86-64.
if(APPLE OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_compile_options(-ffp-contract=off)
endif()
# A precompiled header that records its inputs' times is of no use to ccache in another folder.
add_compile_options("$<$<CXX_COMPILER_ID:Clang,AppleClang>:SHELL:-Xclang -fno-pch-timestamp>")

if(PLAIT_SANITIZE)
  include(cmake/Sanitize.cmake)
endif()

# Parsing these is most of the time that a small source file takes to compile.
set(PLAIT_STANDARD_HEADERS
  <algorithm> <complex> <functional> <map> <memory> <mutex> <numeric> <optional> <span> <sstream>
  <string> <unordered_map> <unordered_set> <variant> <vector>)

# Files in one folder instantiate the same templates, so a unity build does that only once. Their
# file-local names must then differ, and `make lint` checks that each also compiles alone.
function(plait_unite_by_folder target)
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${PLAIT_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS ARGN)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder)
    string(MAKE_C_IDENTIFIER "${folder}" group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

if(PLAIT_BUILD_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
endif()

add_subdirectory(cpp)
add_subdirectory(metal)
include(cmake/Libraries.cmake)
include(cmake/PackageCopy.cmake)

if(PLAIT_INSTALL)
  include(cmake/Install.cmake)
endif()

if(PLAIT_BUILD_PYTHON)
  add_subdirectory(python)
  if(PLAIT_SANITIZE)
    plait_copy_package("${CMAKE_CURRENT_BINARY_DIR}/python" core)
  endif()
endif()

if(PLAIT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/gpu EXCLUDE_FROM_ALL)
  add_subdirectory(tests/fuzz EXCLUDE_FROM_ALL)
endif()

if(PLAIT_METAL_EMULATOR)
  add_subdirectory(tests/metal EXCLUDE_FROM_ALL)
endif()

# The apps are projects of their own. This only gives clang-tidy commands for them.
if(PROJECT_IS_TOP_LEVEL AND CMAKE_EXPORT_COMPILE_COMMANDS)
  file(GLOB app_sources examples/cpp/*/*.cpp tests/install/app/*.cpp)
  add_library(plait_apps OBJECT EXCLUDE_FROM_ALL ${app_sources})
  target_link_libraries(plait_apps PRIVATE Plait::plait)
endif()
