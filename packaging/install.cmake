# What is installed: into a wheel when pip builds, and otherwise into a prefix or a .deb.
if(SKBUILD)
  install(TARGETS paramux-server paramux-worker DESTINATION paramux/bin)
  install(PROGRAMS scripts/launch.sh DESTINATION paramux/bin RENAME paramux-launch)
  install(PROGRAMS $<TARGET_FILE:paramux> DESTINATION paramux)
  return()
endif()

include(CMakePackageConfigHelpers)
set(made ${PROJECT_BINARY_DIR}/packaging)
file(MAKE_DIRECTORY ${made})

install(TARGETS paramux-server paramux-worker)
install(PROGRAMS scripts/launch.sh TYPE BIN RENAME paramux-launch)
install(PROGRAMS scripts/job.sbatch DESTINATION ${CMAKE_INSTALL_DATADIR}/paramux)
install(DIRECTORY docs/ examples TYPE DOC USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE)

# The library. Both of its package files find it from where they lie, so a prefix can be moved.
install(TARGETS paramux EXPORT paramux INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT paramux FILE paramux-config.cmake NAMESPACE paramux::
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/paramux)
write_basic_package_version_file(${made}/paramux-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${made}/paramux-config-version.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/paramux)
file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(packaging/paramux.pc.in ${made}/paramux.pc @ONLY)
install(FILES ${made}/paramux.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

foreach(unit paramux-server.service paramux-serve@.service)
  configure_file(packaging/${unit}.in ${made}/${unit} @ONLY)
  install(FILES ${made}/${unit} DESTINATION lib/systemd/system)
endforeach()

# The programs print these from their option tables, while they are installed.
foreach(program paramux-server paramux-worker)
  install(CODE "
    execute_process(COMMAND \"$<TARGET_FILE:${program}>\" --reference man COMMAND gzip -9n
                    OUTPUT_FILE \"${made}/${program}.1.gz\" RESULTS_VARIABLE man)
    execute_process(COMMAND \"$<TARGET_FILE:${program}>\" --reference bash
                    OUTPUT_FILE \"${made}/${program}\" RESULT_VARIABLE bash)
    if(NOT \"\${man};\${bash}\" STREQUAL \"0;0;0\")
      message(FATAL_ERROR \"${program} could not print its man page and its completion\")
    endif()")
  install(FILES ${made}/${program}.1.gz DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  install(FILES ${made}/${program} DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endforeach()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The paramux project")
set(CPACK_PACKAGE_DESCRIPTION
    "Trains click and recommendation models whose id tables do not fit one machine.\nHolds the two programs, the launcher, and libparamux with its header.")
set(CPACK_PACKAGING_INSTALL_PREFIX ${CMAKE_INSTALL_PREFIX})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${PROJECT_BINARY_DIR}/lib/paramux)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_DEPENDS openmpi-bin) # mpirun, which no library asks for
include(CPack)
