# The extension module plait.core, and its type stubs.

execute_process(
  COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 3 CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(core NB_STATIC NB_SUPPRESS_WARNINGS NOSTRIP NB_DOMAIN plait ${sources})
target_include_directories(core PRIVATE src ../cpp/src)
add_library(only_init_function INTERFACE)
plait_export_only(only_init_function INTERFACE PyInit_core)
target_link_libraries(core PRIVATE plait only_init_function)
target_compile_definitions(core PRIVATE PLAIT_VERSION="${PROJECT_VERSION}")
if(APPLE)
  # nanobind lets only the symbols of its own list wait for the Python that loads the module, and
  # that lacks some of the C API. `make check-macos` checks that all of those left are Python's.
  get_target_property(options core LINK_OPTIONS)
  list(FILTER options EXCLUDE REGEX "darwin-ld-")
  set_target_properties(core PROPERTIES LINK_OPTIONS "${options};LINKER:-undefined,dynamic_lookup")
elseif(CMAKE_SYSTEM_NAME STREQUAL Linux)
  # For daemon threads at exit: see src/process.cpp.
  target_link_options(core PRIVATE "LINKER:--wrap=__gxx_personality_v0")
endif()
target_precompile_headers(core PRIVATE <nanobind/nanobind.h> ${PLAIT_STANDARD_HEADERS})
plait_unite_by_folder(core ${sources})
# nanobind optimises for size, but every call of a compiled function runs the loops in these.
file(GLOB capture_sources CONFIGURE_DEPENDS src/capture/*.cpp)
set_source_files_properties(${capture_sources} PROPERTIES
  COMPILE_OPTIONS $<$<CONFIG:Release>:-O2> SKIP_PRECOMPILE_HEADERS ON)

set(package "${CMAKE_CURRENT_BINARY_DIR}/plait")
set(generator "${PROJECT_SOURCE_DIR}/tools/generate_stubs.py")
set_target_properties(core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "$<1:${package}>")
add_custom_command(
  OUTPUT "${package}/core/__init__.pyi"
  COMMAND Python::Interpreter "${generator}" "$<TARGET_FILE:core>"
  DEPENDS core "${generator}"
  VERBATIM)
add_custom_target(core_stubs ALL DEPENDS "${package}/core/__init__.pyi")

install(TARGETS core LIBRARY DESTINATION plait COMPONENT python)
install(DIRECTORY "${package}/core" DESTINATION plait COMPONENT python)
