# The Metal backend. On macOS it is part of the library. Elsewhere absent.cpp takes its place, and
# only the tests of tests/metal build it.

set(METAL_CPP_DIR "$ENV{METAL_CPP_DIR}" CACHE PATH "The folder of metal-cpp that holds Metal/")

if(NOT APPLE)
  target_sources(plait PRIVATE absent.cpp)
  if(NOT PLAIT_METAL_EMULATOR)
    return()
  endif()
endif()

file(GLOB kernel_files CONFIGURE_DEPENDS kernels/*.h kernels/*.metal)
file(GLOB_RECURSE launch_sources CONFIGURE_DEPENDS launch/*.cpp)
file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS runtime/*.cpp)

add_custom_command(
  OUTPUT embedded.cpp
  COMMAND "${CMAKE_COMMAND}" "-DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}/kernels" -DOUTPUT=embedded.cpp
    -P "${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake"
  DEPENDS ${kernel_files} embed.cmake
  VERBATIM)

# All but runtime/ is plain C++.
add_library(plait_metal OBJECT EXCLUDE_FROM_ALL ${launch_sources} embedded.cpp)
target_include_directories(plait_metal PUBLIC . ../cpp/include ../cpp/src)
target_precompile_headers(plait_metal PRIVATE ${PLAIT_STANDARD_HEADERS})

if(NOT APPLE)
  set(PLAIT_METAL_RUNTIME_SOURCES ${runtime_sources} PARENT_SCOPE)
  return()
endif()

if(NOT METAL_CPP_DIR)
  include(FetchContent)
  FetchContent_Declare(metal_cpp
    URL https://developer.apple.com/metal/cpp/files/metal-cpp_26.zip
    URL_HASH SHA256=4df3c078b9aadcb516212e9cb03004cbc5ce9a3e9c068fa3144d021db585a3a4)
  FetchContent_MakeAvailable(metal_cpp)
  set(METAL_CPP_DIR "${metal_cpp_SOURCE_DIR}")
endif()

target_sources(plait_metal PRIVATE ${runtime_sources})
target_include_directories(plait_metal SYSTEM PRIVATE "${METAL_CPP_DIR}")
target_sources(plait PRIVATE $<TARGET_OBJECTS:plait_metal>)
target_link_libraries(plait PUBLIC "-framework Foundation" "-framework Metal")
