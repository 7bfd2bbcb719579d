# What `cmake --install` writes for find_package(Plait). Each of the components `static` and
# `shared` is a whole package, and BUILD_SHARED_LIBS says which is installed when none is named.

# In a wheel it all goes inside the Python package.
if(SKBUILD)
  set(CMAKE_INSTALL_INCLUDEDIR plait/include)
  set(CMAKE_INSTALL_LIBDIR plait/lib)
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/Plait")
set(version_file "${CMAKE_CURRENT_BINARY_DIR}/cmake/PlaitConfigVersion.cmake")
# Source that built with a release builds with every later one.
write_basic_package_version_file("${version_file}" COMPATIBILITY AnyNewerVersion)

function(plait_install target kind is_default)
  set(component COMPONENT ${kind})
  if(NOT is_default)
    list(APPEND component EXCLUDE_FROM_ALL)
  endif()
  # A wheel cannot hold a link, so libplait.so would be a second copy of the library.
  if(SKBUILD)
    set(link NAMELINK_SKIP)
  endif()

  set_target_properties(${target} PROPERTIES EXPORT_NAME plait)
  install(TARGETS ${target} EXPORT plait-${kind}
    ARCHIVE ${component}
    LIBRARY ${component} ${link}
    INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
  install(DIRECTORY cpp/include/ TYPE INCLUDE ${component})
  install(EXPORT plait-${kind} NAMESPACE Plait:: DESTINATION "${package_folder}" ${component})
  install(FILES cmake/PlaitConfig.cmake "${version_file}"
    DESTINATION "${package_folder}" ${component})
endfunction()

if(BUILD_SHARED_LIBS)
  plait_install(plait static FALSE)
  plait_install(plait_shared shared TRUE)
else()
  plait_install(plait static TRUE)
  plait_install(plait_shared shared FALSE)
endif()
