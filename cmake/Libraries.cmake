# The shared library, made from the objects of the static one, and the name Plait::plait for
# whichever of them BUILD_SHARED_LIBS asks for.

# Makes `target`, or what links to it, export only the symbols that match the patterns that follow.
function(plait_export_only target scope)
  set(list "${CMAKE_CURRENT_BINARY_DIR}/${target}.symbols")
  if(APPLE)
    list(TRANSFORM ARGN PREPEND _ OUTPUT_VARIABLE patterns)
    list(JOIN patterns "\n" content)
    set(option "-Wl,-exported_symbols_list,${list}")
  else()
    set(content "{ global: ${ARGN}; local: *; };")
    set(option "-Wl,--version-script=${list}")
  endif()
  file(CONFIGURE OUTPUT "${list}" CONTENT "@content@\n" @ONLY)
  target_link_options(${target} ${scope} "${option}")
endfunction()

# CMake wants every library to have a source of its own.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(plait_shared SHARED "${CMAKE_CURRENT_BINARY_DIR}/empty.cpp")
target_link_libraries(plait_shared PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,plait>)
target_compile_features(plait_shared PUBLIC cxx_std_20)
target_include_directories(plait_shared PUBLIC
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/cpp/include>")
# Until 1.0, each minor version may change the binary interface.
set_target_properties(plait_shared PROPERTIES
  OUTPUT_NAME plait SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# What is public is marked in the headers. These patterns also keep out the standard library's
# templates, which are visible by default. They match functions and variables, const methods, and
# the type information and virtual tables of classes.
plait_export_only(plait_shared PRIVATE _ZN5plait* _ZNK5plait* _ZT[ISV]N5plait*)
if(APPLE)
  # They match the hidden names of the namespace as well, and the linker would warn of each.
  target_link_options(plait_shared PRIVATE LINKER:-w)
endif()

if(BUILD_SHARED_LIBS)
  add_library(Plait::plait ALIAS plait_shared)
else()
  add_library(Plait::plait ALIAS plait)
  set_target_properties(plait_shared PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
