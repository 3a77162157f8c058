# What `cmake --install`, the Debian package and the wheel hold. See docs/guides/install.md.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

if(SKBUILD)
  set(CMAKE_INSTALL_BINDIR "${SKBUILD_SCRIPTS_DIR}")
  set(CMAKE_INSTALL_DATADIR "${SKBUILD_DATA_DIR}/share")
  install(TARGETS telquel_python LIBRARY DESTINATION telquel)
endif()
install(TARGETS telquel)

if(NOT CMAKE_CROSSCOMPILING)
  set(scripts "${PROJECT_BINARY_DIR}/completion")
  file(MAKE_DIRECTORY "${scripts}")
  add_custom_command(
    OUTPUT "${scripts}/telquel" "${scripts}/_telquel" "${scripts}/telquel.fish"
    COMMAND telquel completion bash > "${scripts}/telquel"
    COMMAND telquel completion zsh > "${scripts}/_telquel"
    COMMAND telquel completion fish > "${scripts}/telquel.fish"
    DEPENDS telquel)
  add_custom_target(telquel_completion ALL DEPENDS "${scripts}/telquel")
  install(FILES "${scripts}/telquel" DESTINATION "${CMAKE_INSTALL_DATADIR}/bash-completion/completions")
  install(FILES "${scripts}/telquel.fish" DESTINATION "${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d")
  # Under /usr, Debian's zsh looks in a folder of its own. The prefix is known only while installing.
  install(CODE [[
    set(zsh_folder site-functions)
    if(CMAKE_INSTALL_PREFIX STREQUAL "/usr" AND EXISTS /etc/debian_version)
      set(zsh_folder vendor-completions)
    endif()]])
  install(FILES "${scripts}/_telquel" DESTINATION "${CMAKE_INSTALL_DATADIR}/zsh/\${zsh_folder}")
endif()

if(SKBUILD)
  return()
endif()

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/telquel")
install(TARGETS telquel_shared EXPORT telquel INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY include/telquel TYPE INCLUDE)
install(EXPORT telquel NAMESPACE telquel:: FILE telquelConfig.cmake DESTINATION "${package_folder}")
write_basic_package_version_file(telquelConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/telquelConfigVersion.cmake" DESTINATION "${package_folder}")

file(RELATIVE_PATH to_headers "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/telquel.pc.in telquel.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/telquel.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
install(FILES LICENSE TYPE DOC RENAME copyright)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_DIRECTORY "${PROJECT_BINARY_DIR}")
set(CPACK_PACKAGE_CONTACT "The telquel authors")
set(CPACK_PACKAGE_DESCRIPTION "The telquel command, and the C and C++ library with its headers.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)  # for downloads; libcurl only recommends them
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)       # which also runs ldconfig
include(CPack)
