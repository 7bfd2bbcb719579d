# The C++ library, which needs no Python.

# nlohmann/json comes from the system, else from its wheel, else from its release archive.
find_package(nlohmann_json 3.11 QUIET)
if(NOT nlohmann_json_FOUND AND Python_EXECUTABLE)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import nlohmann_json; print(nlohmann_json.__path__[0])"
    OUTPUT_VARIABLE json_wheel OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(json_wheel)
    set(PLAIT_JSON_INCLUDE_DIR "${json_wheel}/include")
  endif()
endif()
if(NOT nlohmann_json_FOUND AND PLAIT_JSON_INCLUDE_DIR)
  add_library(nlohmann_json::nlohmann_json INTERFACE IMPORTED GLOBAL)
  target_include_directories(nlohmann_json::nlohmann_json INTERFACE "${PLAIT_JSON_INCLUDE_DIR}")
elseif(NOT nlohmann_json_FOUND)
  include(FetchContent)
  FetchContent_Declare(nlohmann_json
    URL https://github.com/nlohmann/json/releases/download/v3.12.0/json.tar.xz
    URL_HASH SHA256=42f6e95cad6ec532fd372391373363b62a14af6d771056dbfc86160e6dfff7aa)
  FetchContent_MakeAvailable(nlohmann_json)
endif()

find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS
  src/core/*.cpp src/graph/*.cpp src/ops/*.cpp src/transforms/*.cpp src/compile/*.cpp src/io/*.cpp
  src/distributed/*.cpp)

# The extension and the tests use internal symbols, so they link to this archive in every build.
add_library(plait STATIC ${sources})
target_compile_features(plait PUBLIC cxx_std_20)
target_include_directories(plait
  PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>" PRIVATE src)
target_link_libraries(plait
  PUBLIC Threads::Threads ${CMAKE_DL_LIBS} PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
target_precompile_headers(plait PRIVATE ${PLAIT_STANDARD_HEADERS})
plait_unite_by_folder(plait ${sources})

add_subdirectory(src/cpu)
